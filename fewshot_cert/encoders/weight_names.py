"""Names for weights that stay the same when `transformers` renames its layers."""

import re

from fewshot_cert.encoders.compiled import eager_name

# From the names in the hub's files and early 5.x releases, to those of later releases.
_RENAMED = {
    r"\.attention\.attention\.query\.": ".attention.q_proj.",
    r"\.attention\.attention\.key\.": ".attention.k_proj.",
    r"\.attention\.attention\.value\.": ".attention.v_proj.",
    r"\.attention\.output\.dense\.": ".attention.o_proj.",
}


def stable_name(name: str) -> str:
    """What a weight is matched by: the same under any release, compiled or not."""
    name = eager_name(name)
    for earlier, later in _RENAMED.items():
        name = re.sub(earlier, later, name)
    return name
