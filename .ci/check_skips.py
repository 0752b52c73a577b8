"""Print how many tests skipped for each allowed reason, and fail on any other skip.

python .ci/check_skips.py JUNIT_XML [REASON PATTERN]...
"""

import re
import sys
from xml.etree import ElementTree


def main(report: str, *allowed: str) -> int:
    patterns = dict(zip(allowed[::2], allowed[1::2], strict=True))
    counts, unlisted = dict.fromkeys(patterns, 0), []
    for case in ElementTree.parse(report).iter("testcase"):
        for skip in case.findall("skipped[@message]"):
            message = skip.attrib["message"]
            if reason := next((reason for reason in patterns if re.fullmatch(patterns[reason], message)), None):
                counts[reason] += 1
            else:
                unlisted.append(f"{case.get('classname')} {case.get('name')}: {skip.text or message}".strip())
    for reason, count in counts.items():
        print(f"{count:5} skipped: {reason}")
    for line in unlisted:
        print(f"error: a skip that .ci/run does not list: {line}")
    return 1 if unlisted else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
