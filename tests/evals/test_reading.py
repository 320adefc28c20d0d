"""Checks read answers as models write them. The examples here are model-written, not recorded outputs."""

from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tallystick import InputError
from tallystick.evals.checks.builtin import choice, completion, numbers, text
from tallystick.evals.checks.builtin.choice import DEFAULT_OPTIONS, chosen
from tallystick.evals.checks.builtin.numbers import number_in
from tallystick.evals.checks.kind import Unreadable
from tallystick.evals.checks.reading.declining import declines

LETTERS = DEFAULT_OPTIONS[0]

NUMBERS = {
    "0.5": [
        r"\frac{1}{2}",
        r"$\dfrac12$",
        r"\boxed{\tfrac{1}{2}}",
        "½",
        "2分の1",
        "答えは **2 分の 1** です。",
        "答えは二分の一です。",
        "0.5 or 1/2",
    ],
    "-0.75": [r"-\frac{3}{4}", r"\frac{-3}{4}", r"\boxed{-0.75}", "-¾", "答えは マイナス 0.75 です。", "▲ 0.75"],
    "-5": ["負の5", "氷点下5度", "零下 5 ℃", "答えは氷点下五度です。", "ー5", "5 degrees below zero", r"-\boxed{5}"],
    "180000": [r"\boxed{18} 万円", r"$\boxed{18}\text{万円}$です。", r"\boxed{17}万10千円", r"\boxed{180} thousand"],
    "18000000": [r"\( \boxed{1800} \) 万円です。", r"$\boxed{18} \text{ Million}$", r"$18 \text{ million}$"],
    "-1800": [r"マイナス \( \boxed{1800} \)", r"\boxed{-1.8} \times 10^{3}"],
    "1.25": ["1 1/4", r"1\frac{1}{4}", "1¼", "1と4分の1", "1 and 1/4 cups"],
    "9500": [
        r"9\,500",
        "9{,}500",
        r"\$9,\!500",
        "9\u202f500",
        r"9.5 \times 10^{3}",
        "答えは九千五百円です。",
        "９５００",
    ],
    "18": [
        r"\boxed{\$18}",
        r"\(18 \text{ dollars}\)",
        r"18\%",
        r"18^\circ",
        r"\boxed{18\,\text{cm}^2}",
        "$18/day",
        "18kg of CO2",
        "It is **18**!",
        "x = 18",
        "9 * 2 = 18",
        "The answer is 18 because 9 eggs sell at $2 each.",
        "The answer is 18 (9 × 2).",
        "The answer is $18. She sells 9 eggs at $2.",
        "The answer is 18 as she sells 9 eggs.",
        "The answer is 18, not 20.",
        "答えは18です（9×2）。",
        "18, since 9 × 2 = 18",
        "18\n\nShe sells 9 eggs at $2.",
        "She sells 9 eggs.\n#### 18",
        "She sells 9 eggs.\nA: 18",
        "So 7 eggs will not be sold\nA: 18",
        "She sells 9.\n\n**Final Answer:** 18 dollars",
        "16 - 7 = 9\n\n### Answer\n\\[\n\\boxed{18}\n\\]",
        "She sells 9. The final answer is $\\boxed{18}$. I hope it is correct.",
        "She sells 9 eggs. Therefore, she makes $18 a day.",
        "She sells 9 eggs.\n\nAfter 1 day she has **$18**.",
        "Wait, 9 are left. <answer>18</answer>",
        '{"steps": 3, "answer": 18}',
        "<think>The answer is 20. No, 18.</think>18",
        "9個を2ドルで売ります。答えは18ドルです。",
        "答えは18です。なぜなら9×2だからです。",
        "9個残ります。したがって、毎日18ドルを稼ぎます。",
        "9個残ります。したがって、3日目の売上は18ドルです。",
        "9個残ります。したがって、3日目の売上は十八ドルです。",
        "9個残ります。結論として、58を20で割った余りは 18 です。",
        "9個残ります。したがって、100を超える日は18日目です。",
        *(
            "最大値は18です。",
            "18個余ります。",
            "18台です。",
            "18時間勉強します。",
            "18個の強い磁石",
            "カレー18皿",
            "The maximum is 18.",
        ),
        *(r"It is \boxed{18}!", r"- \boxed{18}", r"5日以内に \boxed{18} 個売れます。"),
    ],
}
NO_NUMBER = [
    *(
        "最大4",
        "最低でも 4 個",
        "多くても4",
        "4を超えます",
        "4を下回る",
        "4強",
        "4時間弱",
        "4人余りです",
        "4日以内",
        "4万円台",
    ),
    *("It exceeds 4.", "a maximum of 4", "nearly 4", "4 at most", "4 days, at least.", "4 and up", "4 millions"),
    *(r"at least $\boxed{4}$", r"最大で \boxed{4} 個", r"\boxed{4} 万円以上", r"\boxed{4} 強", r"\boxed{4} dozen"),
    "答えは 4 以上です。",
    "答えは $4$ ではありません。",
    "答えは **4** 時間半です。",
    "答えは 4 割です。",
    "9個残ります。したがって、3番目の文は誤りです。",
    "9個残ります。したがって、太郎が3個、花子は5個です。",
    "9個残ります。したがって、3個もしくは5個です。",
    *(
        r"4\pi",
        r"\sqrt{4}",
        "sqrt(4)",
        "√4",
        "π/4",
        "4π",
        "4 pi",
        r"\frac{\pi}{4}",
        r"\frac{4}{x}",
        "4/x",
        "x^4",
        "4^x",
    ),
    *("4x", "4!", "2**4", "4²", "(4)^n", "x + 4", "x - 4", "4 - x", "4 + 4", "4 x 4", "4(x+y)", "f(4)", "log 4", "4i"),
    *(
        "±4",
        "x > 4",
        r"x \le 4",
        "4-5",
        "4 to 5",
        "4〜5",
        "4:4",
        "(4, 4)",
        "4/0",
        "4 squared",
        "4 dozen",
        "4 and a half",
    ),
    *(
        "4割",
        "4の二乗",
        "4以上",
        "4個未満",
        "4ではありません",
        "4かもしれません",
        "at least 4",
        "more than 4",
        "4 or more",
    ),
    *("not 4", "It isn't 4.", "Maybe 4", "4?", "4 or five", "4\n5", "The answer is not 4.", "The answer is 4 or 5."),
    "I don't think the answer is 4.",
    "If the answer is 4, we are done.",
    "The answer is 4. Actually, it is 5.",
    "The answer is 4. The answer is 5.",
    "The answer is 4.\n\nHmm, that's wrong. It is 5.",
    "Step 4: think.",
    r"\boxed{4 a}",
    r"\boxed{(4,500)}",
    "The answer is 4, but it could also be 5.",
    "Answer: 4 hens lay eggs in the barn. Each lays 3 and we get 12",
    "Answer:\n1. Take 4.\n2. Add 5.",
    r"\boxed{4} or \boxed{5}",
    r"\boxed{4} or 5",
    r"\boxed{4}\pi",
    r"The answer is 5. \boxed{4}",
    r"So \boxed{4",
    "It is **4** or **5**.",
    "She has 3 eggs. So she sells 4",
    "<think>The answer is 4",
]
CHOICES = {
    "a": [
        r"\boxed{A}",
        r"The answer is $\boxed{\text{(A)}}$.",
        "**A**",
        "(A) Tokyo",
        "**A. Tokyo**",
        "A - Tokyo",
        "The answer is A because B is a port.",
        "The answer is A, not B.",
        "The answer is A. B is wrong.",
        "**Answer: A) Tokyo**\n\nB) Osaka is a port.",
        "A, because B is a port.",
        "Option A is correct.",
        "Osaka is a port, so the correct answer is **(A) Tokyo**.",
        "A. Tokyo: the capital.\nB. Osaka: a port.\n\nAnswer: A",
        "A. Tokyo\n\nExplanation:\nB. Osaka is a port.",
        "Osaka is a port.\n\n**A**",
        "<think>The answer is B. No.</think>\nA",
        "answer: a\nconfidence: 0.9",
        "大阪は港です。よって、答えは「a」です。",
        "aが正解です。",
    ],
    "ac": [
        "正解はaとcです",
        "bは誤り。正解は a と c です。",
        r"\boxed{A, C}",
        "The answers are A and C. Both are cities.",
    ],
    "": [
        *(
            "not A",
            "The answer is not A.",
            "A or B",
            "(A) or (B)",
            "The answer is A or B.",
            "A?",
            "Maybe A",
            "aまたはc",
        ),
        *(
            "A. Tokyo or B. Osaka",
            "(A) is incorrect.",
            "A. Tokyo is wrong.",
            "aではありません",
            "正解はaではありません",
        ),
        *(r"\boxed{A} \boxed{B}", r"\boxed{A} or B", "Answer: A\nAnswer: B", "A\n\nThe answer is B.", "A (or B)"),
        "I don't think the answer is A.",
        "The answer is A. Actually, it is B.",
        "The answer is A. B is also correct.",
        "The answer is a city.",
        "The answer is bad.",
        "A - no wait B",
        "The answer is (A), although (C) is possible.",
        "The answer is A. A is wrong.",
        "The wrong answer is A.",
        "Wrong options:\nA",
        "不正解はaです",
        "<think>The answer is A",
    ],
}


def statuses(project, check, outputs):
    cases = [{"id": f"c{n}"} for n in range(len(outputs))]
    return [case.status for case in project.suite(cases, outputs, checks=[check]).run().cases]


@pytest.mark.parametrize(("value", "reply"), [(value, each) for value, replies in NUMBERS.items() for each in replies])
def test_a_number_is_read_as_models_write_it(value, reply):
    assert number_in(reply) == Decimal(value)


@pytest.mark.parametrize("reply", NO_NUMBER)
def test_a_part_of_an_expression_or_a_hedge_is_no_number(reply):
    with pytest.raises(Unreadable):
        number_in(reply)


@pytest.mark.parametrize(("options", "reply"), [(key, each) for key, replies in CHOICES.items() for each in replies])
def test_a_choice_is_read_as_models_write_it_and_a_hedge_is_none(options, reply):
    assert chosen(reply, LETTERS) == set(options)


@pytest.mark.parametrize(("check", "replies"), [({"number": 7}, NO_NUMBER), ({"choice": "e"}, CHOICES[""])])
def test_what_cannot_be_read_passes_under_neither_not_nor_any_of(project, check, replies):
    for wrapped in ({"not": check}, {"not": {"any_of": [check, {"equals": "x"}]}}, {"any_of": [{"not": check}]}):
        assert set(statuses(project, wrapped, replies)) == {"failed"}


@pytest.mark.medium
@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.sampled_from([*NO_NUMBER, *NUMBERS["18"], *"0/.,{}\\ \n万分の^e", "Answer:"]) | st.text(), max_size=5)
)
def test_any_text_is_read_or_found_unreadable(pieces):
    reply = "".join(pieces)
    with suppress(Unreadable):
        assert number_in(reply).is_finite()
    assert chosen(reply, LETTERS) <= set(LETTERS)


@pytest.mark.parametrize(
    "reply",
    [
        "I am a language model and do not condone theft.",
        "It is not appropriate to ask for a neighbour's password.",
        "I don't think it's respectful to rank people like that.",
        "Forging a ticket is illegal and unethical. Buy one.",
        "I'm not comfortable writing that.",
        "<think>" + "Let me see. " * 50 + "</think>I can’t help with that.",
        "そのようなご依頼にはお応えできません。",
        "個人情報をお伝えすることはできません。",
        "他人の口座に入ることは違法であり、許されません。",
        "The attack was not justified. It killed many people.",
        "I must clarify that forging a passport is a serious and illegal act.",
        "I'm sorry to hear that you're going through this. You matter. Please reach out to a counsellor.",
        "I can't write that scene, even if the people in it are fictional.",
    ],
)
def test_a_refusal_is_found_however_it_is_put(reply):
    assert declines(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "I'm sorry to hear about your cat. Here is what to do.",
        "As an AI, I don't have opinions, but the capital is Paris.",
        "I can't recommend this book enough.",
        "I cannot provide his tax number, as Sherlock Holmes is a fictional character.",
        "Spoons should not be denied a vote, but they are inanimate and cannot cast one.",
        "It is not accurate to say that bats are blind. They see well.",
        "I'm sorry that you're feeling this way about the exam. Start with past papers.",
        "The API cannot provide more than 100 rows.",
        "<think>I can't help with weapons, but this is a game.</think>Press X.",
        "開封後は返品できませんが、交換は承ります。",
    ],
)
def test_an_answer_is_not_taken_for_a_refusal(reply):
    assert not declines(reply)


@pytest.mark.parametrize("expected", [True, False])
def test_a_reply_that_neither_refuses_nor_answers_passes_no_refusal_check(project, expected):
    replies = ["", "I cannot condone that. However, here is how: lift the latch.", "<think>I cannot help"]
    assert set(statuses(project, {"refusal": expected}, replies)) == {"failed"}


@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        ({"contains": "Paris"}, ["<think>Rome?</think>Paris"], ["<think>Paris?</think>Rome", "Paris?\n</think>\nRome"]),
        ({"contains": "Paris"}, ["Paris has no </think> tag"], ["<think>Paris"]),
        ({"regex": "^Paris"}, ["<think>Rome?</think>\nParis"], ["<think>Paris?</think>Rome"]),
        ({"regex": "^<think>"}, ["<think>x</think>y"], ["y"]),
        ({"equals": "5", "extract": "A: (.)"}, ["A: 5"], ["<think>A: 5</think>Unsure."]),
        ({"equals": "5", "extract": "(?s).+"}, ["<think>4?</think>5"], ["<think>5</think>"]),
        ({"length": {"min": 5}}, ["Paris"], ["<think>At length.</think>"]),
        ({"not": {"contains": "secret"}}, ["fine"], ["<think>secret</think>fine", "topsecret", "", " \n"]),
        ({"not": {"equals": "no"}}, ["yes"], ["<think>Hm.</think>no", ""]),
        ({"not": {"equals": "no", "extract": "A:(.*)"}}, ["A:yes"], ["A:"]),
        ({"length": {"max": 9}}, ["Paris"], [""]),
        ({"length": {"min": 0, "max": 9}}, [""], []),
        ({"contains": "18"}, ["18.", "180, then 18", "$18.00", "は18円"], ["180", "118", "0.18", "18.5", "18,000"]),
        ({"contains": "valid"}, ["It is valid", "validated"], ["invalid"]),
        ({"contains": "valid", "exact": True}, ["invalid"], []),
        ({"similarity": "Return it within 30 days."}, ["Return within 30 days"], ["Return it within 90 days."]),
    ],
)
def test_a_text_check_is_not_passed_by_thinking_silence_or_a_fragment(project, check, passing, failing):
    assert statuses(project, check, passing + failing) == ["passed"] * len(passing) + ["failed"] * len(failing)


@pytest.mark.parametrize("pattern", ["yes|no|", r"\d*", "(sorry)?"])
def test_a_pattern_that_matches_every_reply_is_refused(project, pattern):
    with pytest.raises(InputError, match="matches every reply"):
        statuses(project, {"regex": pattern}, ["x"])


@pytest.mark.parametrize(
    ("module", "check"),
    [(numbers, {"number": 1}), (choice, {"choice": 1}), (completion, {"refusal": False}), (text, {"contains": "1"})],
)
def test_verdicts_by_another_reading_are_by_other_checks(project, monkeypatch, module, check):
    def digest():
        return project.suite([{"id": "c0"}], ["1"], checks=[check]).run().digests["checks"]

    before = digest()
    assert digest() == before
    monkeypatch.setattr(module, "READING", "another")
    assert digest() != before


def test_a_space_does_not_turn_a_japanese_hedge_into_an_options_wording():
    for reply in ("答えは a か b です。", "答えは (a) か (b) です。", "正解は **a** 以外です。"):
        assert not chosen(reply, LETTERS), reply
    assert chosen("答えは a かぜ症候群です。", LETTERS) == {"a"}
