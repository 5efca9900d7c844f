"""A key that changes makes every user compute again what they have. It may do so only with its step's results."""

PINNED = {
    "0 plain": "65c7198772aac87542210f5a75fc7b4a8f67fa4106b629cd809a8a304ee23fb1",
    "1 ingest": "f27d2e48dd2b0d2701b7ca07c6d287132ce60702b17edddb7998a1a514d22d59",
    "2 embed": "9f50efccf4e021efe046bce4cfb0b7bae5c94a185c79d9e19cbda68aee9a82a6",
    "3 finetune": "5bcc4f785b8491ff4d516cf2540e5d5e2ad069a13cbe2735f49b1b8f7bc3879e",
    "4 evaluate": "44d0332c1514a1d19a0ae3622a25dfd0e0942498ffff0369aabba85bc3cce921",
    "5 publish": "43aba53f9d4ddd69354a89f6727a37a398036143275b76df752f32b8dc9ae8da",
    "6 extract": "3152ce6bb2d85e53c9242a017cc98773d668a0c6418e4f3c801927bf7e3268c8",
    "7 cut": "6eae5209247ff96ac542020aedc35fd843639d30e33f85efd00551dbbe358ee5",
    "8 embed": "d89cb5ae118d6f151d9019403650ec6a00e3c87a8acb53fc9593784eb9abe7f2",
    "9 update": "e8d18a75d072890b915c65194c0cdbde876d34d72a109483f114e95016f4a350",
    "10 compact": "adb6400b93555e6f05709bfb3ab1adea91347d83ae01271054f5005597d11bb9",
}


def test_the_keys_of_the_built_in_steps_and_of_a_plain_step_stay_as_they_are(lab):
    lab.write("texts/a.txt", "river")
    lab.code("""
        from arno import Refused, tasks
        from arno.tasks.collection import compaction, cutting, embedding, extraction, updating

        @step
        def plain(ctx, texts, word="river", options={"n": [1, 2.5]}):
            return ctx.path(texts / "a.txt").read_text().count(word)

        @flow
        def main():
            steps = [plain, tasks.ingest, tasks.embed, tasks.finetune, tasks.evaluate, tasks.publish]
            steps += [extraction.extract, cutting.cut, embedding.embed, updating.update, compaction.compact]
            for number, each in enumerate(steps):
                required = [p for p in each.signature.parameters.values() if p.default is p.empty]
                nowhere = each.with_options(needs=Needs(gpus=999), name=f"{number} {each.name}")
                try:
                    nowhere(*[source("texts")] * len(required))
                except Refused:  # it has its key by then
                    pass
    """)
    assert {step["name"]: step["key"] for step in lab.run().steps} == PINNED
