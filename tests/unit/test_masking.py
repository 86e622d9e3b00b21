"""What `mask` hides of a URL."""

import pytest

from celery_mongobeat.client.inputs import label
from celery_mongobeat.text import mask


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (
            "403 for url: https://a.test/v1?api_key=k1&sig=a%2Fb== now",
            "403 for url: https://a.test/v1?api_key=**&sig=** now",
        ),
        ("with url: /v1/latest?key=k1 (Caused by X)", "with url: /v1/latest?key=** (Caused by X)"),
        ("URL('https://u:pw@a.test/?debug&k[0]=it's').", "URL('https://u:**@a.test/?debug&k[0]=**')."),
        ('{"url": "https://a.test?k=1", "n": 2}', '{"url": "https://a.test?k=**", "n": 2}'),
        ("did you mean 'a'? x=1", "did you mean 'a'? x=1"),
    ],
)
def test_query_values_are_hidden(text, masked):
    assert mask(text) == mask(masked) == masked


def test_two_reasons_that_differ_in_a_query_stay_apart():
    assert label("https://u:pw@tickets.test/?id=1") == "https://u:**@tickets.test/?id=1"
