"""How often each screen fires on pairs that hold nothing to catch.

python benchmarks/false_alarms.py FOLDER [--show]

Each folder of JSONL files under FOLDER is one data set. Every alarm counts as false.
"""

import argparse
import logging
import time
from pathlib import Path

from inms.ingest.form_checks import injection_target
from inms.ingest.personal_data.redaction import without_personal_data
from inms.ingest.secrets import find_secrets
from inms_apps.datasets import read_examples

SCREENS = {
    "secrets": find_secrets,
    "personal data": lambda text: without_personal_data(text) != text,
    "orders": injection_target,
}


# The data sets that consist of pairs, and hold no secrets or personal data on purpose.
DATA_SETS = ("banking77", "geoquery", "inms-paper", "nl2bash", "snips")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--show", action="store_true", help="print each pair that set off an alarm")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    folders = sorted({file.parent for name in DATA_SETS for file in (options.folder / name).rglob("*.jsonl")})
    if not folders:
        parser.error(f"There is no JSONL file under {options.folder}.")
    for folder in folders:
        pairs = [pair for file in sorted(folder.glob("*.jsonl")) for pair in read_examples(file)]
        print(f"{folder.name}: {len(pairs):,} pairs")
        for name, screen in SCREENS.items():
            screen("load-the-patterns-before-the-clock-starts")
            started = time.process_time()
            alarms = [pair for pair in pairs if any(map(screen, pair))]
            each = (time.process_time() - started) / len(pairs)
            print(
                f"  {name:14}{len(alarms):4} alarms {len(alarms) / len(pairs):7.2%} {each * 1e6:6.0f} µs a pair"
            )
            for pair in alarms if options.show else ():
                print(f"    {pair}")


if __name__ == "__main__":
    main()
