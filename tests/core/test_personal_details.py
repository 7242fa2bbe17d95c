"""The texts here are model-written, and the people in them are made up."""

import logging
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inms import SettingsError
from inms.access.policy import read_policy
from inms.ingest.personal_data import model
from inms.ingest.screening import Screening

NAME_MODEL = "dslim/distilbert-NER"
CV = "Work experience\nData analyst, Northwind, 2019 - present\nBuilt dashboards.\n\nEducation\nBSc Physics"
OWN_WORDS = "I was off sick last week and could not finish the audit, so I would like to move our review."


def found(text, **policy):
    details = Screening(None).find_personal_details(text, read_policy(policy))
    return [(detail.kind, text[detail.start : detail.end]) for detail in details]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("my name is priya", "priya"),
        ("my name is oluwafunmilayo and i need help", "oluwafunmilayo"),
        ("write to my landlord Tom Weir about the boiler", "Tom Weir"),
        ("write to my landlord tom weir about the boiler", "tom weir"),
        ("Your balance is $2,431.18, Jane", "Jane"),
        ("Your balance is $2,431.18, Jane Doe.", "Jane Doe"),
        ("Hi Mark, the parcel left today.", "Mark"),
        ("Hello Oyelaran, the parcel left today.", "Oyelaran"),
        ("hey sarah can we move lunch", "sarah"),
        ("See you then.\n\nKind regards,\nZbigniew Kowal", "Zbigniew Kowal"),
        ("Dear Ms. Okonkwo, the rent is late.", "Okonkwo"),
        ("I'm Daniel and I can't log in", "Daniel"),
        ("Draft an email to Rachel Greenberg about the hourly rate", "Rachel Greenberg"),
        ("Anna and I had a fight", "Anna"),
        ("write a poem for my wife Rose", "Rose"),
        ('{"name": "Alice Johnson", "plan": "gold"}', "Alice Johnson"),
        ("Ich heiße Jürgen Maier und brauche Hilfe", "Jürgen Maier"),
        ("Écris à mon voisin Luc Moreau", "Luc Moreau"),
        ("hola, me llamo lucía", "lucía"),
        ("Меня зовут Иван Петров", "Иван Петров"),
        ("你好，我叫王小明，请帮我", "王小明"),
        ("田中と申します", "田中"),
        ("i'm oleksandr, 27, and new here", "oleksandr"),
        ("me and carlos had a fight", "carlos"),
        ("Why is Melissa ignoring me?", "Melissa"),
        ("Raj, can you send the file?", "Raj"),
        ("Thank Ashwin for the offsite", "Ashwin"),
        ("Marta Wiśniewska\nHead of Procurement", "Marta Wiśniewska"),
        ("Liam is doing well in maths. Make this longer", "Liam"),
        ("Write an email to Northgate Logistics about the delay", "Northgate Logistics"),
        ("[10:32] Zorka: are you coming?", "Zorka"),
        (r"No such file: C:\Users\mgarcia\main.py", "mgarcia"),
    ],
)
def test_finds_the_name_of_a_private_person(text, name):
    assert found(text) == [("name", name)]


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("It is +44 7911 123456.", "phone", "+44 7911 123456"),
        ("I am locked out, from address 81.2.69.142", "account", "81.2.69.142"),
        ("Please send the parcel to 12 Kirkegade 4", "address", "12 Kirkegade 4"),
        ("try (415) 555-2671 after six", "phone", "(415) 555-2671"),
        ("text me on 9876543210", "phone", "9876543210"),
        ("我的电话是13812345678", "phone", "13812345678"),
        ("send it to 14 elm street please", "address", "14 elm street"),
        ("It goes to 9 Willow Court.", "address", "9 Willow Court"),
        ("Bitte an Lindenstraße 12 liefern", "address", "Lindenstraße 12"),
        ("Livrez au 8 rue de la Paix", "address", "8 rue de la Paix"),
        ("Pay DE89 3704 0044 0532 0130 00 today", "account", "DE89 3704 0044 0532 0130 00"),
        ("It says 536-90-4399 on the form", "account", "536-90-4399"),
        ("my account number is 40012345.", "account", "40012345"),
        ("passport no. X1234567", "account", "X1234567"),
        ("the card ending in 4821", "account", "4821"),
        ("DOB: 03/07/1988", "birth_date", "03/07/1988"),
        ("i was born on 3 July 1988", "birth_date", "3 July 1988"),
        ("Use jo@example.org instead", "email", "jo@example.org"),
        ("Charge 4111 1111 1111 1111 again", "card", "4111 1111 1111 1111"),
        ("I work as a nurse at Riverside Clinic", "employer", "Riverside Clinic"),
        ("I'm a nurse at Riverside Clinic", "employer", "Riverside Clinic"),
        ("my insta is @coco.bakes", "profile", "@coco.bakes"),
        ("review https://github.com/tpatel93 for me", "profile", "github.com/tpatel93"),
        ("it is maria.g (at) example.com", "email", "maria.g (at) example.com"),
        ("roll no 21BCE1043", "account", "21BCE1043"),
        ("I need a taxi to Kirkegade 4.", "address", "Kirkegade 4"),
        (f"make this formal - {OWN_WORDS}", "document", OWN_WORDS),
        (f"{OWN_WORDS} Please rephrase", "document", OWN_WORDS[:-1]),
        ("Please find attached the signed copy.", "document", "Please find attached the signed copy."),
        (f"Any tips?\n{CV}", "document", CV),
        (f"please make this more polite: {OWN_WORDS}", "document", OWN_WORDS),
    ],
)
def test_finds_other_details(text, kind, value):
    assert found(text) == [(kind, value)]


@pytest.mark.parametrize(
    "text",
    [
        "play some Nina Simone",
        "add Nina Simone to my evening playlist",
        'PlayMusic(artist="Nina Simone")',
        "Who was Marie Curie married to?",
        "Tell me about Albert Einstein",
        "William Shakespeare wrote it around 1600.",
        "Ada Lovelace was a mathematician. She worked with Charles Babbage.",
        "Who was Dr. Seuss?",
        "Plan my trip to Florence and Sydney, with the Victoria and Albert Museum",
        "I'm going to Charlotte in June",
        "I'm German, and I'm Catholic.",
        "chown alice:staff /home/alice/john_smith.txt && ssh bob@example.com",
        "find . -size +1000000c -newermt 2021-03-04 -perm 0644",
        "ping 192.168.100.200",
        "I cannot reach the address 192.168.1.1",
        "Send the survey to 500 people",
        "SELECT name FROM customers WHERE id = 1234567",
        "How do I back up my Cassandra cluster?",
        "Tom has 3 apples and gives one to Mary. How many does he have?",
        "My name is wrong on the card",
        "my name is misspelled",
        "Will my refund arrive in May? I opened the account in 2019.",
        "Refunds take 5 to 10 days. Call us on 1-800-555-0199.\n\nBest regards,\nThe Support Team",
        "Dear [Name],\nI am writing to resign from my post.\n\nSincerely,\n[Your Name]",
        "Write to [e-mail address] about [card number].",
        "我叫什么名字？",
        "Write a professional email asking for Friday off",
        "Write a script to send an email using Gmail",
        "How can I improve my sleep? I wake up every night and I can't get back to sleep for hours.",
        "I am a beginner at Python, where do I start?",
        "How do I compare Lionel Messi and Cristiano Ronaldo?",
        "clone https://github.com/psf/requests and use @property",
        "",
    ],
)
def test_leaves_alone_what_is_not_personal(text):
    assert found(text) == []


@given(
    st.lists(
        st.sampled_from(["my name is ", "Anna ", "Dear ", "\n", "+1 415 555 2671", "王", "\ud800"])
        | st.text()
    )
)
def test_details_are_ordered_and_do_not_overlap(parts):
    text = "".join(parts)
    details = Screening(None).find_personal_details(text, read_policy({}))
    edges = [0, *(edge for detail in details for edge in (detail.start, detail.end)), len(text)]
    assert edges == sorted(edges)


def test_finds_a_detail_at_the_end_of_a_long_text():
    assert found("The parcel is on its way. " * 7_000 + "My name is Priya") == [("name", "Priya")]


def test_public_values_are_not_personal():
    text = "Hi, I'm Ava. Write to Help@example.com, call (415) 555-2671 or come to 12 High Street. Not jo@example.com"
    public = ["Ava", "help@example.com", "+1 415 555 2671", "12 High Street"]
    assert [kind for kind, _ in found(text)] == ["name", "email", "phone", "address", "email"]
    assert found(text, public_values=public) == [("email", "jo@example.com")]


@pytest.mark.parametrize(
    "redact", [None, lambda text: text.replace("jo.help@example.com", "[e-mail address]")]
)
def test_public_values_are_not_redacted(open_pool, redact):
    pool = open_pool(policy={"public_values": ["help@example.com"]}, redact=redact)
    pool.agent("alice").remember(
        "Where do I send a complaint?", "To help@example.com, not jo.help@example.com."
    )
    pool.flush()
    [hit] = pool.agent("bob").recall("Where do I send a complaint?")
    assert hit.answer == "To help@example.com, not [e-mail address]."


def test_a_public_value_does_not_shield_the_card_number_that_it_is_part_of():
    assert found("Use 4111 1111 1111 1111", public_values=["1111", "4111"]) == [
        ("card", "4111 1111 1111 1111")
    ]


@pytest.mark.parametrize("values", ["help@example.com", [" "], [3]])
def test_public_values_must_be_a_list_of_texts(values):
    with pytest.raises(SettingsError, match="public_values"):
        read_policy({"public_values": values})


def test_importing_the_pool_loads_no_recogniser():
    code = "import sys, inms.pool; print({'faker', 'phonenumbers', 'stdnum'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.real_models
def test_the_name_model_finds_names_that_no_list_has():
    text = "The parcel is on its way. " * 30 + "I met Vukovljak at the office."
    assert found(text) == []
    assert found(text, name_model=NAME_MODEL) == [("name", "Vukovljak")]
    assert found("play some Nina Simone", name_model=NAME_MODEL) == []


def test_without_the_extra_the_default_recogniser_works_on_and_warns_once(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "torch", None)
    with caplog.at_level(logging.WARNING, "inms"):
        for _ in range(2):
            assert found("my name is priya", name_model="some/model") == [("name", "priya")]
    model._pipeline.cache_clear()
    [warning] = caplog.messages
    assert "name_model" in warning
    assert "inms[ner]" in warning
