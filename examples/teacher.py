"""A strong model teaches a cheap one to route tickets, and is asked less and less."""

from random import Random
from tempfile import TemporaryDirectory

from langchain_core.language_models import SimpleChatModel

from inms import SharedMemory
from langchain_inms import with_teacher

QUEUES = {"printer": "heron", "invoice": "granite", "password": "maple"}
TICKETS = ("My {} is not working", "I need help with the {}", "There is a problem with a {}")
PLACES = ("in sales", "at the depot", "on the third floor", "in the lab", "at reception", "in the shop")


class Teacher(SimpleChatModel):
    """Stands in for your strong model. It knows the queues."""

    _llm_type = "stand-in"

    def _call(self, messages, *_, **__):
        return next(queue for topic, queue in QUEUES.items() if topic in messages[-1].text)


class Student(SimpleChatModel):
    """Stands in for your cheap model. It follows the last example that it is shown, or else guesses."""

    _llm_type = "stand-in"

    def _call(self, messages, *_, **__):
        examples = [message.text for message in messages if message.type == "ai"]
        return examples[-1] if examples else "IT support"


with TemporaryDirectory() as folder, SharedMemory(folder) as pool:
    model = with_teacher(Student(), Teacher(), quality=0.95, pool=pool, domain="helpdesk", seed=0)
    chance = Random(0)
    for batch in range(1, 5):
        by_teacher = right = 0
        for _ in range(25):
            topic = chance.choice(list(QUEUES))
            reply = model.invoke(f"{chance.choice(TICKETS).format(topic)} {chance.choice(PLACES)}.")
            model.last_run.verdict.result()
            by_teacher += model.last_run.answered_by == "teacher"
            right += reply.text == QUEUES[topic]
        print(f"Batch {batch}: {right} of 25 right, and the teacher answered {by_teacher}")
