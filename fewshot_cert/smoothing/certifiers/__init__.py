"""The bounds that users can choose, each as the decisions that the adaptive loop asks for."""

from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.certifiers.base import Certifier
from fewshot_cert.smoothing.certifiers.cohen import Cohen
from fewshot_cert.smoothing.certifiers.mean import Lipschitz, Probit, Quantile
from fewshot_cert.smoothing.certifiers.median import Median
from fewshot_cert.smoothing.certifiers.paper import Paper

# The first is the default, and the first bound of each rule is that rule's default.
CERTIFIERS: dict[str, Certifier] = {
    certifier.bound: certifier
    for certifier in (Median(), Quantile(), Probit(), Lipschitz(), Cohen(), Paper())
}


def certifier_for(*, rule: str | None = None, bound: str | Certifier | None = None) -> Certifier:
    """The certifier with this rule and bound. Either may be left out."""
    rules = dict.fromkeys(certifier.rule for certifier in CERTIFIERS.values())
    if rule is not None and rule not in rules:
        raise InputError(f"unknown rule {rule!r}: choose from {', '.join(rules)}")
    if isinstance(bound, Certifier):
        name = getattr(bound, "bound", None)
        is_taken = name in CERTIFIERS and type(bound) is not type(CERTIFIERS[name])
        if not isinstance(name, str) or is_taken or getattr(bound, "rule", None) not in rules:
            raise InputError(
                f"{type(bound).__name__} needs a `bound` name of its own, and one of "
                f"{', '.join(rules)} as its `rule`"
            )
    elif bound is not None and bound not in tuple(CERTIFIERS):
        raise InputError(
            f"unknown bound {bound!r}: choose from {', '.join(CERTIFIERS)} or, for one of your "
            "own, give an instance of its Certifier"
        )
    for certifier in [bound] if isinstance(bound, Certifier) else CERTIFIERS.values():
        if rule in (None, certifier.rule) and bound in (None, certifier, certifier.bound):
            return certifier
    raise InputError(f"the bound {bound!r} says nothing about the {rule} rule: leave `rule` out")
