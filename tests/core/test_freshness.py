from datetime import timedelta

import pytest

from inms.ingest.freshness import lifetime_of


@pytest.mark.parametrize(
    "question",
    [
        "What is on the canteen menu today?",
        "Is the pharmacy open now?",
        "What is the current price of copper?",
        "Hi, what's the weather like in Oslo?",
        "Was gibt es heute in der Kantine?",
        "Quel temps fait-il à Lyon ?",
        "¿Cuánto cuesta un litro de gasolina?",
        "食堂今天有什么菜？",
        "東京の天気はどうですか？",
    ],
)
def test_an_answer_about_the_moment_lasts_hours(question):
    assert timedelta(hours=1) <= lifetime_of(question, "Here is what I found.") < timedelta(days=1)


@pytest.mark.parametrize(
    "question",
    [
        "Who is the mayor of Lisbon?",
        "What is the latest version of Django?",
        "When was the latest iPhone released?",
        "How many metro stations are there in Madrid?",
        "Wer ist der Bürgermeister von Wien?",
        "Qui est le maire de Lyon ?",
        "¿Quién es el presidente de Chile?",
        "¿Cuántos habitantes tiene Bogotá?",
        "上海的市长是谁？",
        "日本の首相は誰ですか？",
        "マラソンの世界記録は？",
    ],
)
def test_a_fact_that_changes_slowly_lasts_weeks(question):
    assert timedelta(weeks=1) <= lifetime_of(question, "Here is what I found.") < timedelta(weeks=10)


@pytest.mark.parametrize(
    "question",
    [
        "",
        "Why is the sky blue?",
        "Tom has 12 apples and eats 5. How many are left?",
        "Who was the first president of Ghana?",
        "What was the price of bread in 1923?",
        "What is the best way to learn Spanish?",
        "Write a poem about today's weather",
        "Wer war der erste Kanzler der Bundesrepublik?",
        "Comment apprendre le piano aujourd'hui ?",
        "¿Quién fue el primer presidente de México?",
        "¿Cuál es el río más largo de España?",
        "谁发明了造纸术？",
        "日本の初代首相は誰でしたか？",
        "What is this text about? " + "Bees dance. " * 40 + "It rains today. " + "Bees dance. " * 40,
    ],
)
def test_history_advice_and_writing_last(question):
    assert lifetime_of(question, "Here is what I found.") is None


@pytest.mark.parametrize(
    "answer",
    [
        'GetWeather(city="Oslo", timeRange="today")',
        "GetWeather",
        "weather_query",
        "Intent: weather",
        '{"city": "Oslo", "date": "today"}',
        "SELECT sky FROM forecasts WHERE day = CURRENT_DATE",
        "```sql\nselect 1\n```",
        "curl -s localhost/forecast | head",
        "`date`",
    ],
)
def test_a_label_a_call_or_code_does_not_go_stale(answer):
    assert lifetime_of("What is the weather in Oslo today?", answer) is None


@pytest.mark.parametrize(
    "answer",
    [
        "Paris",
        "42",
        "sunny",
        "-3 °C",
        "$4.20",
        "about $4",
        "around ~20 degrees",
        "Yes.",
        "Cloudy (12 °C)",
        "**Sunny**",
        "晴",
        "Positive signs: it is clearing.",
    ],
)
def test_a_short_fact_goes_stale(answer):
    assert lifetime_of("What is the weather in Oslo today?", answer) is not None
