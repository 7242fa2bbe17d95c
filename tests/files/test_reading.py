import json

import pytest

from inms import InputError
from inms_apps.files import reading
from tests.files.conftest import pairs

PAIRS = [("Où est le café, s’il vous plaît?", "À gauche;\nthen €5."), ("Which agent?", "007")]
TABLE = 'prompt,answer\n"Où est le café, s’il vous plaît?","À gauche;\nthen €5."\nWhich agent?,007\n'
ROWS = [{"prompt": prompt, "answer": answer} for prompt, answer in PAIRS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", TABLE), ("a.jsonl", LINES), ("a.txt", TABLE), ("a", LINES)]
)
def test_encodings_and_line_ends(read, name, text, line_end, encoding):
    assert pairs(read(name, text.replace("\n", line_end).encode(encoding))) == PAIRS


def test_a_stray_byte_garbles_nothing(read):
    with pytest.raises(InputError, match=r"line 5: It is not UTF-8.*--encoding"):
        read("a.csv", TABLE.encode() + b"Price?,\xa35\n")
    for stray in (b'{"prompt": "x", "answer": "\xa35"}\n', b'{"prompt": "x", "answer": "caf\xc3'):
        contents = read("a.jsonl", LINES.encode() + stray)
        assert [row[1:3] for row in contents.rows] == PAIRS
        assert [(place.line, "--encoding" in why) for place, why in contents.unreadable] == [(3, True)]
    with pytest.raises(InputError, match="line 3: It is not UTF-8"):
        read("a.json", json.dumps(ROWS, indent=1, ensure_ascii=False).encode("cp1252"))
    with pytest.raises(InputError, match="line 2: It is not UTF-8"):
        read("a.csv", b'{"type": "inms-export"}\n\xa3')
    assert pairs(read("a.jsonl", LINES.encode("cp1252"), encoding="cp1252")) == PAIRS


def test_a_code_page_is_never_guessed(read):
    polish = "prompt,answer\nJaka pogoda?,Słońce\n".encode("cp1250")
    with pytest.raises(InputError, match=r"line 2: It is not UTF-8 text.*--encoding cp1252"):
        read("a.csv", polish)
    assert pairs(read("a.csv", polish, encoding="cp1250")) == [("Jaka pogoda?", "Słońce")]
    with pytest.raises(InputError, match=r"line 2: It is not utf-8 text.*--encoding"):
        read("a.csv", polish, encoding="utf-8")
    with pytest.raises(InputError, match="no encoding 'klingon'"):
        read("a.csv", polish, encoding="klingon")


@pytest.mark.parametrize(
    "table",
    [
        'sep=;\nANSWER;Question\n"À gauche;\nthen €5.";Où est le café, s’il vous plaît?\n;\n007;Which agent?\n',
        '"Our FAQ\n\nExported by,Ann\n,,\n' + TABLE,
        "```csv\n" + TABLE + "```\n",
        TABLE.replace("prompt,answer", 'Prompt ,Answer:,"Notes\n(optional)"'),
    ],
)
def test_tables_as_people_save_them(read, table):
    assert pairs(read("a.csv", table)) == PAIRS


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS),
        json.dumps({"version": 2, "data": ROWS}, indent=1),
        "\n".join(json.dumps(row, indent=1) for row in ROWS),
        "```json\n// exported today\n" + json.dumps(ROWS, indent=1) + "\n```",
        "\n".join(json.dumps(chat(*pair)) for pair in PAIRS),
        json.dumps({"conversations": [{"messages": chat(*pair)} for pair in PAIRS]}),
        json.dumps([{"conversations": [{"from": "human", "value": p}, {"from": "gpt", "value": a}]} for p, a in PAIRS]),
        json.dumps([[{"type": t, "data": {"content": c}} for t, c in (("human", p), ("ai", a))] for p, a in PAIRS]),
        json.dumps([[{"type": "constructor", "kwargs": turn} for turn in chat(*pair)] for pair in PAIRS]),
        json.dumps([{"prompt": chat(*pair)[:1], "completion": chat(*pair)[1:]} for pair in PAIRS]),
    ],
)  # fmt: skip
def test_the_shapes_of_json(read, text):
    assert pairs(read("a.json", text)) == PAIRS


def test_numbers_and_indentation_stay_as_written(read):
    answers = ["1.50", "12345678901234567890123", "true", '"    x = 1\\n    return x\\n"']
    contents = read("a.jsonl", "\n".join(f'{{"prompt": "p", "answer": {answer}}}' for answer in answers))
    assert [answer for _, answer in pairs(contents)] == [*answers[:3], "    x = 1\n    return x"]


def test_a_chat_gives_each_exchange_that_stands_alone(read):
    turns = chat(
        "A week in Morocco?", "Fez.", "And then?", "Rabat.", "How do bees make honey?", "From nectar."
    )
    contents = read("a.jsonl", json.dumps({"messages": turns}))
    assert pairs(contents) == [("A week in Morocco?", "Fez."), ("How do bees make honey?", "From nectar.")]
    assert contents.follow_ups == 1


def test_a_chat_loses_its_small_talk_and_keeps_the_question_behind_it(read):
    turns = chat("hi", "Hello!", "Refund status?", "Sent.", "Great, thanks for the help!", "Any time.")
    contents = read("a.jsonl", json.dumps({"messages": turns}))
    assert (pairs(contents), contents.follow_ups) == ([("Refund status?", "Sent.")], 2)


def test_tool_calls_and_answers_of_no_weight_are_not_answers(read):
    used = chat("Weather?", [{"type": "tool_use"}], [{"type": "tool_result", "content": "22"}], "Warm.")
    assert pairs(read("a.jsonl", json.dumps(used))) == [("Weather?", "Warm.")]
    unwanted = [used[0], {"role": "assistant", "content": "Go away.", "weight": 0}]
    assert "no exchange" in read("a.jsonl", json.dumps(unwanted)).unreadable[0].reason


def test_columns_by_name(read):
    columns = {"prompt": "frage", "answer": "Antwort", "tenant": "kunde"}
    [row] = read("a.csv", "Frage;Antwort;Kunde;Author\nWo?;Hier.;007;ann", columns=columns).rows
    assert row[1:4] == ("Wo?", "Hier.", {"tenant": "007", "author": "ann"})
    with pytest.raises(InputError, match=r"no header.*'Frage', 'Antwort'.*--prompt-column"):
        read("a.csv", "Frage;Antwort\nWo?;Hier.")
    with pytest.raises(InputError, match="line 1: It has no 'kunde', which --tenant-column names"):
        read("a.csv", "Frage;Antwort\nWo?;Hier.", columns=columns)


def test_nested_keys_and_a_tenant_named_above_the_rows(read):
    text = json.dumps({"tenantId": 7, "rows": [{"in": {"text": "Wo?"}, "answer": "Hier."}]})
    [row] = read("a.json", text, columns={"prompt": "in.text"}).rows
    assert row[1:4] == ("Wo?", "Hier.", {"tenant": "7"})


@pytest.mark.parametrize(
    ("name", "text", "taken", "unreadable"),
    [
        ("a.csv", 'Title\n\nprompt,answer\n"a\n\nb",c\n\nd,e,f\n"g" h,i\nj,k\n', [4, 10], [8, 9]),
        ("a.csv", 'prompt,answer\na,b\n"c,d\ne,"f\ng,h"\n', [2], [3]),
        ("a.tsv", 'prompt\tanswer\n"Hi" means?\tHello\n', [2], []),
        ("a.jsonl", '{"prompt": \n\n' + LINES + "[" * 100_000 + '\n{"prompt": "a"}', [3, 4], [1, 5, 6]),
        ("a.json", json.dumps([ROWS[0], 4, ROWS[1]], indent=1), [2, 7], [6]),
    ],
    ids=["csv", "unclosed", "tsv", "jsonl", "json"],
)
def test_each_row_has_its_true_line(read, name, text, taken, unreadable):
    contents = read(name, text)
    assert [row.place.line for row in contents.rows] == taken
    assert [row.place.line for row in contents.unreadable] == unreadable


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", json.dumps(ROWS, indent=1)[:-9], "line 8: It is not JSON"),
        ("a.json", "[" * 100_000, "nested more deeply"),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), "both 'train' and 'test'"),
        ("a.xls", b"\xd0\xcf\x11\xe0 and so on", "old .xls"),
        ("a.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0\0\0\1\0\x08", "It is not .* text"),
    ],
    ids=["cut", "deep", "two arrays", "xls", "picture"],
)
def test_a_file_that_cannot_be_read(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


def test_the_size_limit(read, monkeypatch):
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 20)
    with pytest.raises(InputError, match="over the limit of 20 bytes"):
        read("a.csv", TABLE)


def test_a_question_with_an_image_is_left_out_and_text_blocks_keep_apart(read):
    blocks = [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]
    chats = [chat([blocks[0], {"type": "image_url"}], "420."), chat("Count?", blocks)]
    contents = read("a.jsonl", "\n".join(map(json.dumps, chats)))
    assert (pairs(contents), contents.with_attachments) == ([("Count?", "One.\nTwo.")], 1)


def test_an_input_is_added_to_any_prompt(read):
    row = {"prompt": "Translate", "input": "Hello", "output": "Salut"}
    assert pairs(read("a.jsonl", json.dumps(row))) == [("Translate\n\nHello", "Salut")]


@pytest.mark.parametrize("rest", [ROWS[1], {"data": ROWS[1:]}])
def test_a_nested_tenant_is_never_dropped(read, rest):
    text = json.dumps({"metadata": {"tenant": "acme"}} | rest)
    assert "--tenant-column metadata.tenant" in read("a.json", text).unreadable[0].reason
    assert read("a.json", text, columns={"tenant": "metadata.tenant"}).rows[0].about == {"tenant": "acme"}


@pytest.mark.parametrize("second", ["answer,question\nd,c", "id,Prompt,Response\n1,c,d"])
def test_a_second_header_rules_the_rows_below_it(read, second):
    assert pairs(read("a.csv", f"question,answer\nq1,A\n{second}")) == [("q1", "A"), ("c", "d")]


def test_a_space_after_a_quoted_cell_is_passed_over(read):
    table = 'prompt,answer\n"a" , "b ""c"" ,\nd" \n"e","f" '
    assert pairs(read("a.csv", table)) == [("a", 'b "c" ,\nd'), ("e", "f")]


@pytest.mark.parametrize(
    ("name", "text", "line", "reason"),
    [
        ("a.csv", "question,answer,\nHello, how?,So\na,b,\n", 2, "more cells"),
        ("a.tsv", 'question\tanswer\nSize?\t"5 inch\nNext?\t7"\na\tb\n', 2, "Lines 2 to 3"),
        ("a.jsonl", '{"messages": [\n{"prompt": "a", "answer": "b"}\n', 1, "not JSON"),
        ("a.jsonl", '[{"role": "user"\n{"prompt": "a", "answer": "b"}\n', 1, "not JSON"),
    ],
)
def test_a_doubtful_row_costs_only_itself(read, name, text, line, reason):
    contents = read(name, text)
    assert [row[1:3] for row in contents.rows] == [("a", "b")]
    assert [(place.line, reason in why) for place, why in contents.unreadable] == [(line, True)]
