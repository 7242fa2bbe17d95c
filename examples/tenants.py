"""One pool serves many customers. Each sees its own pairs and the common ones."""

from tempfile import TemporaryDirectory

from inms import SharedMemory

QUESTION = "How long are backups kept?"

with TemporaryDirectory() as folder, SharedMemory(folder) as pool:
    helpdesk = pool.agent("helpdesk", domain="support")
    helpdesk.remember(QUESTION, "Your backups are kept for 90 days.", tenant="north")
    helpdesk.remember(QUESTION, "Your backups are kept for 7 days.", tenant="south")
    # Once a domain has tenants, a pair for all of them must say so.
    helpdesk.remember("When are backups made?", "Backups are made every night.", common=True)

    for tenant in ("north", "south", None):
        print(f"{tenant} sees:", [hit.answer for hit in helpdesk.recall(QUESTION, tenant=tenant)])
