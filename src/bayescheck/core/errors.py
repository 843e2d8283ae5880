"""Refusals. Each message names the variable or file, the cause and the next step."""


class BayescheckError(Exception):
    """The base of every refusal."""


class NoExactAnswer(BayescheckError):
    """No closed form, enumeration or quadrature could be confirmed for the model."""


class DivergentIntegral(NoExactAnswer):
    """The density has infinite mass, so no method can give a posterior or an evidence."""


class NoEvidence(BayescheckError):
    """The model as it is written does not define an evidence."""
