"""A check catches one agent's answer, a person corrects it, and another agent then gets a new ticket right."""

from tempfile import TemporaryDirectory

from langchain_core.language_models import SimpleChatModel

from inms import SharedMemory
from langchain_inms import with_shared_memory


class Model(SimpleChatModel):
    """Stands in for your model. It follows the last example that it is shown, or else guesses."""

    _llm_type = "stand-in"

    def _call(self, messages, *_, **__):
        examples = [message.text for message in messages if message.type == "ai"]
        return examples[-1] if examples else "IT support"


def is_a_queue(question, answer):
    """False rejects the answer. None leaves it unverified, since a real queue may still be the wrong one."""
    return None if answer in ("heron", "granite", "maple") else False


with TemporaryDirectory() as folder, SharedMemory(folder) as pool:
    email = with_shared_memory(Model(), pool=pool, agent="email", domain="helpdesk", check=is_a_queue)
    chat = with_shared_memory(Model(), pool=pool, agent="chat", domain="helpdesk", check=is_a_queue)

    reply = email.invoke("The printer on the second floor is jammed.")
    print(f"email says {reply.content}, which is {email.last_run.verdict.result().status}")

    pool.correct(email.last_run.id, "heron", by="maria")

    reply = chat.invoke("There is paper stuck in our printer.")
    [hit] = chat.last_run.memories
    print(f"chat says {reply.content}, after seeing a {hit.verification} by {hit.author}")
