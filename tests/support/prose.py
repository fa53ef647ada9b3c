"""Made-up pages in English, Spanish and German, and reading the log of dropped rows."""

import json
import random

_PEOPLE = ["farmer", "teacher", "sailor", "doctor", "painter", "baker", "student", "captain"]
_VERBS = ["found", "carried", "watched", "repaired", "borrowed", "described", "opened", "sold"]
_KINDS = ["old", "heavy", "narrow", "bright", "quiet", "broken", "famous", "wooden", "strange"]
_THINGS = ["basket", "window", "letter", "bridge", "garden", "ladder", "picture", "lantern"]
_PLACES = ["near", "behind", "inside", "beyond", "under", "beside", "around", "above"]
_ENDS = ["with care", "that evening", "and smiled", "to help", "last winter", "of course"]

SPANISH = (
    "Mañana por la tarde iremos al mercado para comprar las verduras que necesita mi abuela. "
    "Después cocinaremos todos juntos y hablaremos de las vacaciones del año pasado. "
)
GERMAN = (
    "Morgen früh fahren wir mit dem Zug in die Stadt und besuchen dort unsere alten Freunde. "
    "Am Abend wollen wir zusammen kochen und über die nächste Reise sprechen. "
)


def sentence(chance):
    lists = (_KINDS, _PEOPLE, _VERBS, ["a", "one", "this"], _KINDS, _THINGS, _PLACES)
    words = [chance.choice(each) for each in (*lists, ["the", "some"], _THINGS, _ENDS)]
    return f"The {' '.join(words)}."


def page(seed, lines=6):
    """Return a page that passes every rule of --quality, with two sentences on each line."""
    chance = random.Random(seed)
    return "\n".join(f"{sentence(chance)} {sentence(chance)}" for _ in range(lines))


def logged(out):
    path = out / "_dropped.log"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
