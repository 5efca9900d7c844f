"""Parsing source while another thread parses too."""

import ast
import gc
import threading

from arno.code.syntax import parse_source


def test_source_is_parsed_although_another_thread_parses_in_the_middle():
    source = "x = [" + "f(a, [b, c]), " * 2000 + "]"
    expected = ast.dump(ast.parse(source))
    interruptions = []

    def parse_in_another_thread(phase, info):
        if not interruptions:
            interruptions.append(threading.Thread(target=ast.parse, args=["y = 1"]))
            interruptions[0].start()
            interruptions[0].join()

    # A garbage collection is what lets another thread run in the middle of a parse.
    thresholds = gc.get_threshold()
    gc.collect()
    gc.set_threshold(700)
    gc.callbacks.append(parse_in_another_thread)
    try:
        tree = parse_source(source)
    finally:
        gc.callbacks.remove(parse_in_another_thread)
        gc.set_threshold(*thresholds)
    assert interruptions
    assert ast.dump(tree) == expected
