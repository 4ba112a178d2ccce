from itertools import product

import pytest

from crewtrace.report.html.direction import line, passage
from crewtrace.report.html.labels import Labels

LONG = "the-same-long-stretch-of-words"


@pytest.mark.parametrize(
    "names",
    [
        [f"{LONG}-{n}" for n in range(200)],
        [f"{LONG}-{a}-{LONG}-{b}-{LONG}" for a, b in product("abc", "xyz")],
        [LONG, f"{LONG}-again", f"{LONG}-again-again"],
        ["x" * 90 + end for end in "ab"],
        [f"退款申请超过三十天的订单需要主管批准{end}" for end in "甲乙"],
    ],
)
def test_short_labels_stay_distinct(names):
    label = Labels(names)
    labels = {label(name, 22) for name in names}
    assert len(labels) == len(names) and max(map(len, labels)) <= 22


def test_right_to_left_words_do_not_take_english_with_them():
    assert line("called بحث 3 times") == "called بحث\u200e 3 times"
    assert line('called search(q="طلب 12!")') == 'called search(q=\u2067"طلب 12!"\u2069)'
    assert "\u202e" not in line("طلب \u202e12")
    assert (
        passage('{"<b>": "طلب!"}') == '{&#34;&lt;b&gt;&#34;: <bdi dir="rtl">&#34;طلب!&#34;</bdi>}'
    )
