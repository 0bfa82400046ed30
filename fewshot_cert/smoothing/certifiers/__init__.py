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


def certifier_for(*, rule: str | None = None, bound: str | None = None) -> Certifier:
    """The certifier with this rule and bound. Either may be left out."""
    rules = dict.fromkeys(certifier.rule for certifier in CERTIFIERS.values())
    if rule is not None and rule not in rules:
        raise InputError(f"unknown rule {rule!r}: choose from {', '.join(rules)}")
    if bound is not None and bound not in CERTIFIERS:
        raise InputError(f"unknown bound {bound!r}: choose from {', '.join(CERTIFIERS)}")
    for certifier in CERTIFIERS.values():
        if rule in (None, certifier.rule) and bound in (None, certifier.bound):
            return certifier
    raise InputError(f"the bound {bound!r} says nothing about the {rule} rule: leave `rule` out")
