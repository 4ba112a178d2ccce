import pytest

from crewtrace.triage.patterns import identity, pattern


def cause(message):
    return identity(pattern(message))


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ("order {} not found", ["7", "A-1234", "#88", "deadbeef", "req_aBcDeFgH", "ord_9x"]),
        ("no row '{}'", ["0b5c1f2e-8a77-4c1e-9d3b-aaaaaaaaaaaa", "12"]),
        ("cannot reach {}: refused", ["10.0.0.1:80", "db.internal", "localhost", "fe80::a", "::1"]),
        ("GET {} failed", ["https://a.example/x?q=one,two", "http://b/", "/orders/new"]),
        ("mail to <{}> bounced", ["ann@example.com", "bob.b@corp"]),
        ("cannot open {}.", ["/tmp/one.txt", "C:\\Users\\ann", "~/notes"]),
        ("timed out after {}", ["30s", "1 second", "2.5 minutes", "800 ms"]),
        ("expired at {}", ["2025-01-02T03:04:05Z", "Mon, 6 Jan 2025 10:00:00 GMT", "May 3, 4 pm"]),
        ("missing ids [{}]", ["1", "1, 2, 3"]),
        ("{} left over", ["1 item", "12 items"]),
        (
            "user {} can't pay: it's late",
            ["'alice'", "'bob'", '"O\'Brien"', "'u-17'", "`eve`", "''"],
        ),
        ("no station in {}", ['"Paris"', '"São Paulo"', "“Oslo”", "«Nice»", "'the far north'"]),
        ("unknown city: {}", ["'rome'", "'New York'"]),
        ("KeyError: {}", ["'Paris'", "'New York'", "'A-7'"]),
        ("no guests [{}]", ["'ann'", "'ann', 'bob'"]),
        ("bad input {{'n': 1, 'city': {}}}", ["'Paris'", "'Rome'"]),
        ("""404 - {{"error": {{"message": "Guest {} is gone"}}}}""", ["'ann'", "'bob'"]),
    ],
)
def test_what_varies_does_not_split_a_cause(template, values):
    assert len({cause(template.format(value)) for value in values}) == 1


def test_other_words_are_another_cause():
    messages = [
        "KeyError: 'price'",
        "KeyError: 'name'",
        "requests.exceptions.Timeout: 5",
        "requests.exceptions.SSLError: 5",
        "Error code: 429 - {'error': {'message': 'Rate limit reached'}}",
        "Error code: 429 - {'error': {'message': 'You exceeded your quota'}}",
        "Error code: 400 - {'error': {'code': 'too_long'}}",
        "Error code: 400 - {'error': {'code': 'filtered'}}",
        "AttributeError: 'NoneType' object has no attribute 'get'",
        "AttributeError: 'str' object has no attribute 'get'",
        'the server said: "permission denied"',
        'the server said: "connection refused"',
    ]
    assert len(set(map(cause, messages))) == len(messages)


def test_a_traceback_is_known_by_its_last_line():
    trace = 'Traceback (most recent call last):\n  File "a.py", line 3\nValueError: bad id 7\n'
    assert pattern(trace) == "ValueError: bad id *"
