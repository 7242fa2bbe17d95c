"""One way to name a chat model, for the demo and for evaluation."""

from inms_apps.models.loading import DEFAULT_MODEL, is_local, load_chat_model, public_name
from inms_apps.models.replies import Conversation, Reply, as_reply, reply_to_all, with_examples

__all__ = [
    "DEFAULT_MODEL",
    "Conversation",
    "Reply",
    "as_reply",
    "is_local",
    "load_chat_model",
    "public_name",
    "reply_to_all",
    "with_examples",
]
