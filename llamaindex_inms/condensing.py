"""Takes memories to the model that answers in a condense engine.

Put in the history, they would go to the model that rewrites the question: it would take them for the
conversation, and cost a call even on the first turn.
"""

from collections.abc import Callable

from llama_index.core.chat_engine import CondensePlusContextChatEngine
from llama_index.core.prompts import ChatPromptTemplate
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, TextNode

from llamaindex_inms.calls import Call, current_call
from llamaindex_inms.messages import as_turns


def show_held_back(
    call: Call, synthesizer: BaseSynthesizer, nodes: list[NodeWithScore]
) -> Callable[[object], None] | None:
    """Returns what is to be done with the synthesizer's response, if anything."""
    call.held_back_shown = True
    if isinstance(call.engine, CondensePlusContextChatEngine):
        # Its synthesizer is made for this one call, and ends each prompt with the question.
        if call is current_call.get():
            _add_to_prompts(call, synthesizer)
        return None
    # The query engine is shared between calls, so only its nodes can be added to.
    blocks = [NodeWithScore(node=TextNode(text=shown.block)) for shown in call.held_back.values() if shown]
    nodes[:0] = blocks

    def take_out(response: object) -> None:
        ours = {block.node_id for block in blocks}
        for sources in (nodes, getattr(response, "source_nodes", [])):
            sources[:] = [node for node in sources if node.node_id not in ours]

    return take_out


def _add_to_prompts(call: Call, synthesizer: BaseSynthesizer) -> None:
    turns = [turn for shown in call.held_back.values() for turn in as_turns(shown)]
    prompts = synthesizer.get_prompts()
    for name in ("text_qa_template", "refine_template"):
        if isinstance(prompt := prompts[name], ChatPromptTemplate):
            prompt.message_templates[-1:-1] = turns
            synthesizer.update_prompts({name: prompt})
