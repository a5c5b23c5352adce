"""The estimate of tokens where no provider has counted."""

import base64
import random
import uuid

import pytest

from turncontext import estimate_tokens

RNG = random.Random(0)
TABLE = "\n".join(f"{n // 60:02}:{n % 60:02},{n**3 % 65536},{n / 8}" for n in range(500))
TABLE_BASE64 = base64.b64encode(TABLE.encode()).decode()
TABLE_URL = f"data:text/csv;base64,{TABLE_BASE64}"
# Each text, and its tokens by o200k_base.
COUNTED = {
    "prose": ("The export drops its last row when the file has no final newline. " * 50, 701),
    "short words": ("The cat sat on the mat, and it was a big one. " * 50, 701),
    "code": ("for (int i = 0; i < rows.size(); i++) { out << rows[i]; }\n" * 50, 1100),
    "one-word sentences": ("Rule. " * 5000, 10_001),
    "title case": ("Keep Each Change Small " * 500, 2001),
    "initials": ("I A " * 500, 1001),
    "numbered names": ("Item1 Item2 " * 500, 2001),
    "marks and spaces": ("- * " * 500, 1001),
    "columns": ("Name\tCity\r\n" * 500, 2000),
    "two marks in turn": ("-." * 500, 501),
    "three marks in turn": ("#*=" * 300, 600),
    "short runs of marks": ("-.-.-. " * 200, 801),
    "brackets": ("{" * 500 + "}" * 500, 500),
    "ruled lines": (("=" * 60 + "\nTotal\n") * 50, 200),
    "letters that are no word": ("gattaca" * 200, 600),
    "one letter": ("x" * 4000, 500),
    "numbers": (TABLE, 5474),
    "ids": (" ".join(str(uuid.UUID(int=RNG.getrandbits(128))) for _ in range(100)), 2317),
    "base64": (base64.b64encode(RNG.randbytes(3000)).decode(), 2707),
    "emoji": ("".join(map(chr, range(0x1F400, 0x1F500))), 506),
    "Japanese": ("ファイルの最後に改行がないと、最後の行が出力されません。" * 50, 1000),
    "Greek": ("Η τελευταία γραμμή χάνεται όταν το αρχείο δεν τελειώνει σωστά. " * 50, 951),
}


def user(content):
    return {"role": "user", "content": content}


@pytest.mark.parametrize("kind", COUNTED)
def test_it_is_near_a_real_tokenizers_count(kind):
    text, tokens = COUNTED[kind]
    assert 0.8 < estimate_tokens([user(text)]) / tokens < 1.35


@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_file", "filename": "a.csv", "file_data": TABLE_URL},
        {"type": "input_file", "filename": "a.csv", "file_data": TABLE_BASE64},
        {"type": "file", "file": {"filename": "a.csv", "file_data": TABLE_URL}},
        {"type": "document", "source": {"type": "text", "data": TABLE}},
        {"type": "document", "source": {"type": "base64", "data": TABLE_BASE64}},
        {"inlineData": {"mimeType": "text/csv", "data": TABLE_BASE64}},
        {"inline_data": {"mime_type": "application/json", "data": TABLE.encode()}},
        {"document": {"format": "csv", "name": "a", "source": {"bytes": TABLE.encode()}}},
        {"document": {"format": "csv", "name": "a", "source": {"bytes": {"base64": TABLE_BASE64}}}},
        {"document": {"format": "csv", "name": "a", "source": {"bytes": TABLE}}},
    ],
)
def test_an_attached_text_file_counts_by_its_text(part):
    attached = estimate_tokens([user([part])])
    assert attached == pytest.approx(estimate_tokens([user(TABLE)]), abs=30)


@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_file", "file_id": "file-abcd"},
        {"type": "input_file", "file_data": base64.b64encode(b"%PDF" + TABLE.encode()).decode()},
        {"type": "input_image", "image_url": f"data:image/png;base64,{TABLE_BASE64}"},
        {"fileData": {"mimeType": "text/plain", "fileUri": "gs://bucket/a.txt"}},
    ],
)
def test_media_and_links_count_at_the_flat_rate(part):
    assert 1800 < estimate_tokens([user([part])]) < 1830


def test_what_the_provider_has_cleared_does_not_count():
    reminder = {"role": "system", "content": TABLE, "clear_at": "next_user_message"}
    reply = {"role": "assistant", "content": "OK."}
    assert estimate_tokens([user("Hi."), reminder, reply]) > 5000
    assert estimate_tokens([user("Hi."), reminder, reply, user("More.")]) < 50
    compaction = {"role": "assistant", "content": [{"type": "compaction", "content": "So far."}]}
    assert estimate_tokens([user(TABLE), compaction]) < 50
