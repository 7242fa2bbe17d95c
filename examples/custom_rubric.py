"""A domain with a rubric and a threshold of its own."""

from tempfile import TemporaryDirectory

from inms import SharedMemory
from inms.testing import ScriptedJudge

RUBRIC = {
    "steps": {"points": 50, "description": "It names the screen and the button."},
    "accuracy": {"points": 30, "description": "It promises nothing that the product cannot do."},
    "tone": 20,
}
# Stands in for your model: any LangChain or LlamaIndex one, or a function from text to text.
llm = ScriptedJudge(lambda question, answer: 90 if "Settings" in answer else 60)

with (
    TemporaryDirectory() as folder,
    SharedMemory(folder, llm=llm, rubrics={"support": RUBRIC}, thresholds={"support": 75}) as pool,
):
    helpdesk = pool.agent("helpdesk", domain="support")
    for answer in ("There is a page for that somewhere.", "Open Settings, then Billing, and press Download."):
        verdict = helpdesk.remember("Where do I find my invoices?", answer)
        print(f"{verdict.status} at {verdict.score:g}: {answer}")
        for criterion, (low, high) in verdict.ranges.items():
            print(f"  {criterion}: {low:g} to {high:g}")
