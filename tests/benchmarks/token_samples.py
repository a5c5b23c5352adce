"""Texts of many kinds, for calibrating the estimate of tokens. No text is stored here.

Prose and code come from Python's own library, other languages from the system's message catalogues,
and the rest from a seeded generator.
"""

import base64
import gettext
import json
import random
import string
import sysconfig
import uuid
from pathlib import Path
from pydoc_data.topics import topics

SIZE = 3000  # the characters of one sample
LIBRARY = Path(sysconfig.get_path("stdlib"))
PROJECT = Path(__file__).parents[2]
SEPARATORS = (" ", "  ", "\t", "\n", "\r\n", ". ", ", ", " - ", " | ", "_", "/", '", "')
LANGUAGES = {
    "Latin, not English": "de fr es pl tr vi fi id",
    "Cyrillic, Greek": "ru uk el",
    "Arabic, Hebrew": "ar fa he",
    "Indic, Thai": "hi bn ta th",
    "Chinese, Japanese, Korean": "zh_CN zh_TW ja ko",
    "Rarer scripts": "ka hy am km my dz",
}


def collect_samples(seed):
    """Yield the kind, the name and the text of each sample."""
    rng = random.Random(seed)
    for kind, name, text in [*read_texts(), *generate_texts(rng)]:
        for _ in range(6):
            start = rng.randrange(max(len(text) - SIZE, 1))
            yield kind, name, text[start : start + SIZE]


def read_texts():
    yield "Prose", "reference", "\n".join(topics.values())
    yield "Prose", "licence", " ".join((LIBRARY / "LICENSE.txt").read_text().split())
    yield "Prose", "manual", read_files(PROJECT, "docs/**/*.md")
    yield "Prose", "messages", "\n".join(read_messages("en_GB"))
    for package in ("asyncio", "email", "json", "logging"):
        yield "Code", package, read_files(LIBRARY, f"{package}/*.py")
    yield "Code", "C", read_files(Path(sysconfig.get_path("include")), "*.h")
    yield "Code", "JavaScript", read_files(PROJECT, "engine/reports/page/*.js")
    yield "Code", "CSS", read_files(PROJECT, "engine/reports/page/*.css")
    for kind, languages in LANGUAGES.items():
        for language in languages.split():
            messages = read_messages(language)
            if not kind.startswith("Latin"):
                messages = [text for text in messages if not text.isascii()]  # the translated ones
            if messages:
                yield kind, language, "\n".join(messages)


def read_files(folder, pattern):
    return "\n".join(path.read_text() for path in sorted(folder.glob(pattern)))


def read_messages(language):
    """Return the longer messages of GLib and GTK in a language, if the system has them."""
    messages = []
    for domain in ("glib20", "gtk30", "gtk30-properties"):
        catalogue = gettext.translation(domain, "/usr/share/locale", [language], fallback=True)
        texts = getattr(catalogue, "_catalog", {}).values()
        messages += [text for text in texts if 15 < len(text) < 400 and "%" not in text]
    return messages


def generate_texts(rng):
    words = [word for word in " ".join(topics.values()).split() if word.isalpha()]
    short_words = [word for word in words if len(word) < 6]
    emoji = [chr(code) for code in (*range(0x1F300, 0x1F650), *range(0x1F90C, 0x1F9FF))]
    faces = ["😀", "😂", "👍", "🎉", "🔥", "🚀", "✅", "❤️", "👍🏽", "👩‍💻", "🇫🇷"]

    def pick(alphabet, length):
        return "".join(rng.choices(alphabet, k=length))

    def say(length):
        start = rng.randrange(len(words) - length)
        return " ".join(words[start : start + length])

    def build_row():
        return {
            "id": rng.randrange(10**6),
            "title": say(4),
            "unitPrice": round(rng.random() * 500, 2),
            "tags": [say(1), say(1)],
            "in_stock": rng.random() < 0.5,
        }

    makers = {
        ("Prose", "short words"): lambda: " ".join(rng.choices(short_words, k=30)) + ".",
        ("Ids", "letters"): lambda: " ".join(pick(string.ascii_lowercase, 40)),
        ("Ids", "DNA"): lambda: pick("ACGT", 60),
        ("Numbers", "lines"): lambda: str(rng.randrange(200)),
        ("JSON", "compact"): lambda: json.dumps(build_row(), separators=(",", ":")),
        ("JSON", "spaced"): lambda: json.dumps(build_row()),
        ("JSON", "indented"): lambda: json.dumps([build_row()], indent=2),
        ("JSON", "escaped"): lambda: json.dumps(json.dumps(build_row())),
        ("Numbers", "table"): lambda: f"2026-0{pick('123', 1)}-1{pick('123', 1)},{rng.random():.3}",
        ("Numbers", "floats"): lambda: str([rng.gauss() for _ in range(5)]),
        ("Numbers", "small"): lambda: " ".join(str(rng.randrange(30)) for _ in range(20)),
        ("Numbers", "digits"): lambda: pick(string.digits, 200),
        ("Numbers", "columns"): lambda: f"| {rng.randrange(10**5):>9} | {rng.random():>9.2f} |",
        ("Ids", "UUID"): lambda: str(uuid.UUID(int=rng.getrandbits(128))),
        ("Ids", "hex"): lambda: rng.randbytes(32).hex(),
        ("Ids", "upper hex"): lambda: rng.randbytes(16).hex(" ").upper(),
        ("Ids", "prefixed"): lambda: "call_" + pick(string.ascii_letters + string.digits, 24),
        ("Ids", "lower"): lambda: pick(string.ascii_lowercase, 16),
        ("Ids", "URL"): lambda: f"https://example.com/{say(1)}/{say(1)}?id={pick('0123abc', 8)}",
        ("Base64", "random"): lambda: base64.b64encode(rng.randbytes(300)).decode(),
        ("Base64", "text"): lambda: base64.b64encode(say(50).encode()).decode(),
        ("Base64", "base32"): lambda: base64.b32encode(rng.randbytes(100)).decode(),
        ("Emoji, symbols", "any"): lambda: pick(emoji, 40),
        ("Emoji, symbols", "common"): lambda: pick(faces, 40),
        ("Emoji, symbols", "chat"): lambda: f"{say(5)} {pick(faces, 2)}",
        ("Emoji, symbols", "maths"): lambda: " ".join(pick("∀∃∈∑√∞≈≠≤→⊂∫xy", 20)),
        ("Emoji, symbols", "tree"): lambda: f"{'│   ' * rng.randrange(4)}├── {say(1)}.py",
        ("Emoji, symbols", "rules"): lambda: f"{pick('=-', 1) * 30} {say(3)} {'=' * 30}",
        ("Emoji, symbols", "marks"): lambda: pick(string.punctuation, 60),
        ("Emoji, symbols", "patterns"): lambda: "".join(rng.sample("#*-./:=_", 2)) * 20,
        ("Emoji, symbols", "maze"): lambda: pick("#.", 60),
        ("Ids", "lower DNA"): lambda: pick("acgt", 60),
    }
    for (kind, name), make in makers.items():
        yield kind, name, "\n".join(make() for _ in range(500))
    for case in (str.lower, str.title, str.upper):
        for separator in SEPARATORS:
            text = separator.join(map(case, rng.choices(words, k=1000)))
            yield "Lists of words", f"{case.__name__} {separator!r}", text
