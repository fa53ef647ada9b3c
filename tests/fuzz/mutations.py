"""Small random changes to valid input."""

# Lengths and counts go wrong at the edges of their types.
EDGES = [b"\0", b"\x7f", b"\x80", b"\xff", b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f"]


def mutated(data, words, chance):
    """Change the bytes in one to three places. `words` are those that mean most in the format."""
    for _ in range(chance.choice([1, 1, 2, 3])):
        start = chance.randrange(len(data) + 1)
        stop = start + chance.choice([1, 1, 2, 4, 16, 64])
        word, other = chance.choice([*words, *words, *EDGES]), chance.randrange(len(data) + 1)
        flipped = bytes(byte ^ 1 << chance.randrange(8) for byte in data[start : start + 1])
        changes = {
            "flip a bit": (flipped, start + 1),
            "replace a byte": (chance.randbytes(1), start + 1),
            "overwrite with a word": (word, start + len(word)),
            "insert a word": (word, start),
            "insert a word many times": (word * chance.choice([2, 30, 3000]), start),
            "delete": (b"", stop),
            "copy from elsewhere": (data[other : other + stop - start], stop),
            "cut short": (b"", len(data)),
        }
        [(new, stop)] = chance.choices(list(changes.values()), weights=[5, 4, 5, 4, 1, 2, 2, 1])
        data = data[:start] + new + data[stop:]
    return data
