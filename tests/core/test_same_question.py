"""Which questions are the same, where the embedder cannot tell them apart."""

import pytest

from inms.text.comparison import is_same_question

DIFFERENT = [
    ("How do I turn on dark mode?", "How do I turn off dark mode?"),
    ("How do I log in?", "How do I log out?"),
    ("How do I scale the cluster up?", "How do I scale the cluster down?"),
    ("Which orders are above 100 dollars?", "Which orders are below 100 dollars?"),
    ("What should I eat before a run?", "What should I eat after a run?"),
    ("How do I enable the cache?", "For the cache, what is the way to disable it?"),
    ("How do I lock my card?", "How can my card be unlocked?"),
    ("How do I import contacts?", "How do I export contacts?"),
    ("How do I start the server?", "How can I stop my server?"),
    ("Is it a good time to buy gold?", "Is it a good time to sell gold?"),
    ("what is the largest city in texas", "what is the smallest city in texas"),
    ("Is the shop open on monday?", "Is the shop open on sunday?"),
    ("How do I turn on the alarm?", "How do I disable the alarm?"),
    ("How do I convert miles to km?", "How do I convert km to miles?"),
    ("How to convert us dollars into british pounds", "How do I convert british pounds to us dollars?"),
    ("How many feet are in a metre?", "How many metres are in a foot?"),
    ("How many grams are in an ounce?", "How many ounces are in a gram?"),
    ("How many km is 5 miles?", "How many miles is 5 km?"),
    ("Is gold heavier than lead?", "Is lead heavier than gold?"),
    ("Do foxes eat cats?", "Do cats eat foxes?"),
    ("Are there flights to Rome?", "Are there flights from Rome?"),
    ("Raise the price by 5", "Raise the price to 5"),
    ("Find users who are new and active", "Find users who are new or active"),
    ("When is the meeting?", "Where is the meeting?"),
    ("Who cancelled the launch?", "Why was the launch cancelled?"),
    ("Is the shop open?", "When is the shop open?"),
    ("What is the summit?", "When is the summit?"),
    ("How many seats are left?", "How long are seats left?"),
    ("What is 12 - 4?", "What is 12 * 4?"),
    ("What is 12+4?", "What is 12/4?"),
    ("What is 12 plus 4?", "What is 12 minus 4?"),
    ("What is (2 + 3) * 4?", "What is 2 + 3 * 4?"),
    ("Rows where age > 30", "Rows where age >= 30"),
    ("What does ls -r do?", "What does ls -R do?"),
    ("How do I sort in C++?", "How do I sort in C#?"),
    ("如何打开蓝牙？", "如何关闭蓝牙？"),
    ("会议在哪里？", "会议在什么时候？"),
]
SAME = [
    ("How do I turn off dark mode?", "How can I turn dark mode off?"),
    ("How do I reset my password?", "What is the way to reset my password?"),
    ("How do I reset my password?", "how to reset password"),
    ("How do I delete my account?", "How can I remove my account?"),
    ("How do I change the colour?", "How do I change the color?"),
    ("How do I set up my e-mail?", "How do I set up my email?"),
    ("How do I convert miles to km?", "How can miles be converted into km?"),
    ("Convert from miles to km", "Convert to km from miles"),
    ("In Python, how do I sort a list?", "How do I sort a list in Python?"),
    ("What is the capital of France?", "What's France's capital?"),
    ("What is the difference between tea and coffee?", "What is the difference between coffee and tea?"),
    ("My card was declined.", "Why was my card declined?"),
    ("Why isn't my card working?", "Why does my card not work?"),
    ("When is the meeting?", "What time is the meeting?"),
    ("Why does it crash when I log in?", "When I log in, why does it crash?"),
    ("Which city is the largest?", "What is the biggest city?"),
    ("What is 12 * 4?", "what's 12*4"),
    ("What is 12 * 4?", "What is 12 times 4?"),
    ("如何打开蓝牙？", "怎么打开蓝牙？"),
]


@pytest.mark.parametrize("questions", DIFFERENT + SAME, ids=" | ".join)
def test_a_contrast_makes_another_question_and_a_rewording_does_not(questions):
    for first, second in (questions, reversed(questions)):
        assert is_same_question(first, second, cosine=0.99, least=0.85) == (questions in SAME)


def test_the_newest_answer_does_not_supersede_the_answer_to_an_opposite_question(open_pool):
    pool = open_pool(policy={"domains": {"general": {"one_answer": True, "on_conflict": "newest"}}})
    agent = pool.agent("alice")
    pairs = [
        ("How do I convert miles to km?", "Multiply by 1.609."),
        ("How do I convert km to miles?", "Multiply by 0.621."),
        ("What is 12 - 4?", "8"),
        ("What is 12 * 4?", "48"),
    ]
    ids = [agent.remember(*pair).id for pair in pairs]
    assert [pool.get(id).status for id in ids] == ["accepted"] * 4
