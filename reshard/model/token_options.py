"""The options that turn text into tokens, and pack those into rows."""

from typing import Literal

from reshard.model import option_kinds as kinds
from reshard.model.declarations import PLANNING, TOKENS, Resource, recorded_for
from reshard.model.frozen import frozen


@frozen
class Tokenizer(Resource):
    """A tokenizer.json, with the end-of-sequence token that is appended to each document."""

    eos: str | None
    eos_id: int | None
    vocabulary_size: int  # One more than its largest id.

    def __str__(self) -> str:
        end = "no end token" if self.eos is None else f"end token {self.eos}"
        return f"{self.name} (hash {self.xxh3_128[:8]}, {end})"


@frozen
class ChatTemplate(Resource):
    """A chat template, with all that it reads besides a conversation. The hash is of its source.

    The name is that of the file which `--chat-template` gave, and is empty for a model's own.
    """

    source: str
    variables: dict[str, str]  # The model's special tokens, such as `bos_token`.
    control_tokens: tuple[str, ...] | None = None  # Those that the model's config lists, if any.
    date: str = "2025-01-01"  # What it gets for today's date, so that the bytes repeat.

    def __str__(self) -> str:
        return f"{self.name or 'that of the model'} (hash {self.xxh3_128[:8]})"


@frozen
class TokenOptions:
    tokenize: Tokenizer | None = recorded_for("--tokenize", None)
    chat_template: ChatTemplate | None = recorded_for("--chat-template", None)
    chat: bool = TOKENS(False, kinds.switch).doc(
        "Tokenize conversations with the model's chat template, and write labels that train on "
        "the answers."
    )
    train_on: Literal["assistant", "last", "all"] = TOKENS("assistant", kinds.choice).doc(
        "What --chat trains on: every answer, only the last one, or every token. [assistant]"
    )
    text_column: str = TOKENS("text", kinds.text, "NAME").doc(
        "The column of text for --tokenize, --quality and --language. [text]"
    )
    eos: str | None = TOKENS(None, kinds.token, "TOKEN|none").doc(
        "The token that ends each document. [the tokenizer's own]"
    )
    parse_special_tokens: bool | None = TOKENS(None, kinds.switch).doc(
        "Give special tokens in the text, such as <|im_start|>, their own ids, as rendered chats "
        "need, or spell them out. [spell them out, but ask if most documents have some]"
    )
    max_tokens: int | None = TOKENS(None, kinds.whole(1), "N").doc(
        "Leave out documents whose input_ids have more than N tokens."
    )
    pack: int | None = TOKENS(None, kinds.whole(1), "N", commands=PLANNING).doc(
        "Pack the documents' input_ids into rows of N tokens."
    )
    pack_method: Literal["concat", "best-fit"] | None = TOKENS(
        None, kinds.choice, commands=PLANNING
    ).doc(
        "concat joins all documents and cuts every N tokens. best-fit cuts only documents of more "
        "than N tokens, so rows may be shorter than N. [best-fit for rows with labels or a loss "
        "mask, and otherwise concat]"
    )
