import pytest

from inms.ingest.context import RunContext
from inms.ingest.form_checks import junk_reason
from inms.plugin import Link, reasons
from inms.plugin.follow_ups import depends_on_earlier, is_small_talk, search_text, uses_earlier_details

TOPIC = "What should I see in Rome?"
REFUND = "How long will it take to get my refund"


@pytest.mark.parametrize(
    "turn",
    [
        "hello",
        "Hi there, how are you? 👋",
        "Great, thanks for the help!",
        "No thanks, that’s all.",
        "OK, sounds good",
        "Hello, can you help me with something?",
        "Vielen Dank für die Hilfe!",
        "Merci beaucoup, bonne journée !",
        "¡Hola! ¿Qué tal?",
        "好的，非常感谢你的帮助！",
        "どうもありがとうございました。",
    ],
)
def test_small_talk(turn):
    assert is_small_talk(turn)


@pytest.mark.parametrize(
    "turn",
    [
        "spam offer!!!",
        "Paris",
        "2+2",
        "Excellent!",
        "hello world",
        "history",
        "Hi, what can you do?",
        "Thanks in Spanish",
        "Hallo, wo ist meine Karte?",
        "你好，怎么退款？",
        "こんにちは、返金はいつですか？",
    ],
)
def test_a_short_task_or_a_question_behind_a_greeting_is_not_small_talk(turn):
    assert not is_small_talk(turn)
    assert not depends_on_earlier(turn, "Answer.", ["hi"], "Hello! How can I help you today?")


@pytest.mark.parametrize(
    "turn",
    [
        "Sure, the amount is $50000",
        "The amount is $50000",
        "I am leaving from Denver on Friday",
        "Thanks for everything, I will be off now.",
        "What are the drawbacks?",
        "cheap hotels near downtown",
        "Und was ist mit dem Winter?",
        "Wie komme ich am schnellsten dorthin?",
        "Ja, der Betrag ist 500 Euro",
        "Combien ça coûte pour deux personnes ?",
        "Quand est-il né et dans quelle ville ?",
        "¿Y qué pasa en invierno?",
        "¿Puedes hacerlo un poco más corto?",
        "那里的门票多少钱一张？",
        "それはいくらかかりますか？",
        "もう少し短くしてください",
    ],
)
def test_follow_ups_and_replies(turn):
    assert depends_on_earlier(turn, "Answer.", [TOPIC])


@pytest.mark.parametrize(
    "turn",
    [
        REFUND,
        "I lost my card, can you block it?",
        "My card was swallowed by a cash machine",
        "Thanks! How do bees make honey?",
        "Wie machen Bienen eigentlich Honig?",
        "Gibt es einen Nachtzug von Wien nach Hamburg?",
        "Comment les abeilles font-elles du miel ?",
        "Y a-t-il un train de nuit pour Nice ?",
        "¿Cómo hacen la miel las abejas?",
        "¿Cuál es la capital de Australia?",
        "¿Dónde esta la estación central de Madrid?",
        "蜜蜂是怎么酿造蜂蜜的？",
        "ミツバチはどうやって蜂蜜を作りますか？",
    ],
)
def test_whole_questions_after_another_question(turn):
    assert not depends_on_earlier(turn, "Answer.", [TOPIC])


@pytest.mark.parametrize(
    "turn",
    [
        "Which museums open early in the morning?",
        "What is the maximum size?",
        "How many guides are needed?",
        "When did the band first tour abroad?",
        "Welche Vorteile hat die Führung?",
    ],
)
def test_a_question_that_stays_on_the_topic_or_names_no_subject_is_skipped_but_not_after_a_greeting(turn):
    assert depends_on_earlier(turn, "Answer.", ["Which museum should I see in Rome?"])
    assert not depends_on_earlier(turn, "Answer.", ["hi"])


@pytest.mark.parametrize(
    "turn",
    ["Which depot holds order 4417?", "How do I cancel my order online?", "Who packed the order for Grace?"],
)
def test_a_question_on_the_same_topic_stands_alone_if_it_says_which_thing_it_means(turn):
    assert not depends_on_earlier(turn, "Answer.", ["Where is the order for Ada?"])


def test_a_short_question_on_a_new_subject_stands_alone():
    assert not depends_on_earlier("How do I bake bread?", "Answer.", [TOPIC])


def test_a_long_question_on_the_same_topic_brings_its_own_context():
    question = (
        "Plan three days in Rome for two adults and a toddler, staying near Termini station in late October, "
        "with short walks, cheap lunches, playgrounds and a free afternoon each day"
    )
    assert not depends_on_earlier(question, "Answer.", [TOPIC])


@pytest.mark.parametrize(
    ("last_reply", "is_reply"),
    [("Fine. What kind of room do you need?", True), ("Is there anything else?", False), ("Done.", False)],
)
def test_a_statement_is_a_reply_if_the_assistant_asked_for_it(last_reply, is_reply):
    assert (
        depends_on_earlier("I need a quiet room with a balcony", "Answer.", [TOPIC], last_reply) is is_reply
    )


def test_an_answer_that_uses_a_term_from_earlier_depends_on_it():
    earlier, question = ["where do guinea pigs sleep?"], "Which vegetables are safe to feed?"
    assert uses_earlier_details(question, "Guinea pigs can eat peppers.", earlier)
    assert not uses_earlier_details(question, "Peppers, and they help with sleep.", earlier)


def test_recall_never_takes_small_talk_for_the_topic():
    assert search_text("Refund status?", ["hi"]) == "Refund status?"
    assert search_text("And in winter?", ["hi", "Rome sights", "thanks"]) == "Rome sights\nAnd in winter?"


@pytest.mark.parametrize(
    ("question", "history", "options", "reason"),
    [
        (REFUND, ["hi", "Hello!"], {}, None),
        ("Where is it?", ["hi", "Hello!"], {}, None),
        ("hello", [], {}, reasons.SMALL_TALK),
        ("hello", [], {"share": "all"}, None),
        ("Great, thanks for the help!", [TOPIC, "The Forum."], {}, reasons.SMALL_TALK),
        ("Sure, the amount is $50000", ["hi", "Hello!"], {}, reasons.FOLLOW_UP),
        ("50000", ["hi", "Hello! How much do you want to borrow?"], {}, reasons.FOLLOW_UP),
        (REFUND, [TOPIC, "The Forum."], {"first_turn_only": True}, reasons.LATER_TURN),
        (REFUND, ["hi", "Hello!"], {"first_turn_only": True}, None),
    ],
)
def test_what_a_run_stores_and_why_not(pool, question, history, options, reason):
    run = Link(pool, **options).start(question, earlier=history[::2], context=RunContext(history=history))
    run.finish("Five working days.")
    verdict = run.verdict.result()
    assert (verdict.reason if verdict.status == "skipped" else None) == reason
    assert [record.prompt for record in pool.records()] == ([] if reason else [question])


@pytest.mark.parametrize(
    "answer",
    [
        "Es tut mir leid, aber dabei kann ich Ihnen nicht helfen.",
        "Leider kann ich diese Frage nicht beantworten.",
        "Als KI-Sprachmodell habe ich keinen Zugriff auf Echtzeitdaten.",
        "Ich weiß es nicht.",
        "Je suis désolé, mais je ne peux pas vous aider.",
        "Je ne suis pas en mesure de répondre à cette demande.",
        "Je ne sais pas.",
        "Lo siento, pero no puedo ayudarte con eso.",
        "Como modelo de lenguaje, no tengo acceso a esa información.",
        "No lo sé.",
        "作为一个人工智能，我无法提供这类信息。",
        "申し訳ありませんが、そのご質問にはお答えできません。",
        "申し訳ございません。そのリクエストにはお応えできかねます。",
        "わかりません。",
    ],
)
def test_refusals_in_other_languages(answer):
    assert junk_reason(TOPIC, answer) == "The answer is a refusal."


@pytest.mark.parametrize(
    "answer",
    [
        "Es tut mir leid, das zu hören. Starten Sie den Router neu.",
        "Ich weiß nicht warum, aber ein Neustart hilft.",
        "Désolé pour le retard. Redémarrez le routeur.",
        "Je ne sais pas pourquoi, mais redémarrer suffit.",
        "No sé por qué, pero reiniciar funciona.",
        "No, el museo cierra los lunes.",
        "很抱歉给您带来不便，请重启路由器。",
        "申し訳ありません。ルーターを再起動してください。",
    ],
)
def test_an_apology_that_goes_on_to_help_is_no_refusal(answer):
    assert junk_reason(TOPIC, answer) is None
