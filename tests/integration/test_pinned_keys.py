"""A key that changes makes every user compute again what they have. These are the keys of format 1."""

PINNED = {
    "0 plain": "65c7198772aac87542210f5a75fc7b4a8f67fa4106b629cd809a8a304ee23fb1",
    "1 ingest": "3fdebf615fb34f195169512571242771d4b0d22d5621e3e38cebfaafc04abf3c",
    "2 embed": "9f50efccf4e021efe046bce4cfb0b7bae5c94a185c79d9e19cbda68aee9a82a6",
    "3 finetune": "5bcc4f785b8491ff4d516cf2540e5d5e2ad069a13cbe2735f49b1b8f7bc3879e",
    "4 evaluate": "44d0332c1514a1d19a0ae3622a25dfd0e0942498ffff0369aabba85bc3cce921",
    "5 publish": "857ce9c9027ca2d370b1e217e23f1b0d72152a67d5b9e82c6543a968b05a5be5",
    "6 extract": "e431ef811710a819a16e9bc5bcb47ffcf0289b1a886734f9d33f4136563ad9ed",
    "7 cut": "86fd5fd7288ca4fc0bfd50e1b3ff06bf14e5bbca877ba3327f0bee50c0b11878",
    "8 embed": "d13abb892593a613c8a922d9ef0ac6d9cdf4155b0b7577bfe24ed16fef0eff31",
    "9 update": "2044a08df6586fba7fd7b1040e179e2348be07af4cd6ba8685a503e26024ba0d",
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
