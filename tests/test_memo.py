import pytest

from layerclaims import MissingEvidence, memoise


class Owner:
    pass


def test_keywords_of_any_name_and_order_share_one_call():
    calls = []

    @memoise
    def statistic(model, *names, **options):
        calls.append(options)
        return len(calls)

    model = Owner()
    assert statistic(model, "x", a=[1, 2], b={"c": 3}) == 1
    assert statistic(model, "x", b={"c": 3}, a=[1, 2]) == 1
    assert statistic(model, "x", a=[1, 2], b={"c": 4}) == 2
    assert statistic(Owner(), "x", a=[1, 2], b={"c": 3}) == 3


def test_a_refusal_is_remembered():
    calls = []

    @memoise
    def statistic(model):
        calls.append(model)
        raise MissingEvidence("Extract it.")

    model = Owner()
    for _ in range(2):
        with pytest.raises(MissingEvidence):
            statistic(model)
    assert len(calls) == 1
