"""Strings and bytes as data: one graph serves every text, and an option stays a constant."""

import numpy as np
import pytest
from harness import agree, counts, observe, vector, whole
from promise import assert_same_call

import stepwell as sw

WORDS = ["a banana, 12 Bandanas", "Anna and 3 nans", "a", "", "zebra  an"]


def one_graph(function, *calls):
    compiled = whole(function, *calls)
    assert compiled.stats.graphs == 1


def test_edit_distance_of_new_words_needs_no_new_graph():
    def distance(a, b):
        row = np.arange(len(b) + 1)
        for i, x in enumerate(a):
            corner, row[0] = row[0], i + 1
            for j in range(len(b)):
                corner, row[j + 1] = row[j + 1], min(row[j] + 1, row[j + 1] + 1, corner + (x != b[j]))
        return row[-1]

    one_graph(distance, ("kitten", "sitting"), ("saturday", "sunday"), ("x" * 20_000, "axxb"))


def test_an_option_stays_a_constant():
    def pad(x, mode):
        return x * 2 if mode.lower() == "same" else np.pad(x, 1, mode)

    compiled = whole(pad, *((vector(), mode) for mode in ("same", "edge", "wrap", "same", "edge")))
    assert compiled.stats.graphs == 3


def test_a_string_that_is_needed_as_a_constant_becomes_one_again():
    def reduce(x, name):
        return getattr(x, name)() * len(name), f"{name}!"

    compiled = sw.compile(reduce)
    for name in ("sum", "mean", "max"):
        assert_same_call(compiled, reduce, vector(), name)
    assert counts(compiled) == (3, 0)


def classes(text, seen):
    previous, digits = None, 0
    for letter in text.strip():
        seen[0] += letter in "aeiou"
        seen[1] += letter == previous
        seen[2] += "a" <= letter.lower() <= "m" and not letter.isupper()
        seen[3] += ord(letter) + "abn".find(letter)
        if letter.isdigit():
            digits = 10 * digits + int(letter)
        previous = letter
    return previous, digits


def searches(text, seen):
    least = text[:2]
    for i in range(len(text)):
        rest = text[i:]
        seen[0] += rest[:3] == "ana"
        seen[1] += rest.startswith(("an", "B")) + 2 * rest[:4].endswith("na")
        seen[2] += rest.find("an", -6) + rest.count("a") + rest.count("ana") + ("nd" in rest)
        if rest[:2] < least:
            least = rest[:2]
    return least, text[::-1]


def shifted(text, seen):
    made = ""
    for letter in reversed(text):
        made = made + chr(ord(letter) + 1) if letter != " " else "_" + made
        seen[0] += 1
    return made


@pytest.mark.parametrize("function", [classes, searches, shifted])
def test_operations_in_a_loop(function):
    compiled = whole(function, *((word, np.zeros(4, int)) for word in WORDS))
    assert compiled.stats.graphs <= 3


def test_text_that_is_not_ascii():
    def last_repeat(text, seen):
        found = text[:0]
        for i in range(1, len(text)):
            seen[0] += ord(text[i])
            if text[i] == text[i - 1]:
                found = text[i - 1 : i + 2]
        return found, text[-1]

    whole(
        last_repeat,
        *((text, np.zeros(1, int)) for text in ("naïve ☃☃\ud800 \U0001f600", "plain text, too", "ééééé\xff")),
    )
    agree(classes, lambda: ("the ² of É is ß", np.zeros(4, int)))


def test_bytes():
    def checksum(data, seen):
        for i, byte in enumerate(data):
            seen[byte % 4] += data[i : i + 2] == b"\xff\x00" or byte in b"ab"
        return data[1:-1], data[-1], data == "abc"

    one_graph(checksum, (b"abc\xff\x00\xff", np.zeros(4, int)), (bytes(range(256)), np.zeros(4, int)))


def test_an_index_out_of_range_raises_after_the_earlier_writes():
    def pick(text, places, out):
        for k in range(len(places)):
            out[k] = ord(text[places[k]])

    compiled = agree(pick, lambda: ("abcde", np.array([0, -5, 4, 2, 1, 5, 0]), np.zeros(7, int)))
    assert counts(compiled) == (1, 0)


def test_a_side_exit_rebuilds_the_iterator_and_the_characters():
    def number(text, log):
        value, previous = 0, ""
        for letter in text:
            log[0] += letter == previous
            value, previous = value * 256 + ord(letter), letter
        return value, previous

    compiled = sw.compile(number, fullgraph=True)
    assert_same_call(compiled, number, "a bookkeeper's balloon", np.zeros(1), may_exit=True)
    assert compiled.stats.fallbacks == 1


def test_a_wrong_type_raises_as_in_python():
    def mixed(text, seen):
        for letter in text:
            seen[0] += 1
            if letter < 3:
                return letter

    compiled = sw.compile(mixed)
    assert observe(compiled, "abcdefg", np.zeros(1)) == observe(mixed, "abcdefg", np.zeros(1))
