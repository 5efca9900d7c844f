"""A key that changes makes every user compute again what they have. It may do so only with its step's results."""

PINNED = {
    "0 plain": "65c7198772aac87542210f5a75fc7b4a8f67fa4106b629cd809a8a304ee23fb1",
    "1 ingest": "56ef4cbde3b34caed4c2250568936376a2328d226d4c1d4621e558dd6c4fd42b",
    "2 embed": "9f50efccf4e021efe046bce4cfb0b7bae5c94a185c79d9e19cbda68aee9a82a6",
    "3 finetune": "fe2847d85a69acdf29eef9c10b16d318e7d55e8261e2517ccb223d8bbed676e9",
    "4 evaluate": "c91d0f5f7c81069dfcc1dea48b13d9e1605a2a91a97a314172d72c1547bd4e37",
    "5 publish": "f2a48816b5a13991abddcc0b344298d2885d5e1cde799c8be0bf1d2e99b4e2a5",
    "6 extract": "b195ad5b5e7f28197c4bf51ec9f65d8ffc346594a1910c835dc32f9d7f7c399b",
    "7 cut": "6eae5209247ff96ac542020aedc35fd843639d30e33f85efd00551dbbe358ee5",
    "8 embed": "d89cb5ae118d6f151d9019403650ec6a00e3c87a8acb53fc9593784eb9abe7f2",
    "9 update": "9428b96792a71537db7f215ee31700e6ab4ec4d778b75151521ab180aa38b852",
    "10 compact": "adb6400b93555e6f05709bfb3ab1adea91347d83ae01271054f5005597d11bb9",
    "11 prepare": "d697ef60e20ff1acf4f2babccf55c9f1cc7b0fb9b7edd23dfbdb5491df950611",
    "12 train": "5884c536d1e1d88211e104fbcef7fe9d2eab4ebd3112ea49e8d8ac4fe4ad73a4",
    "13 merge": "f553687bd528384b03178eabb21ca6187e5286d5803fdbb9af1934793369657c",
    "14 answer": "68e025256f2691514598c179a1bda5a5132dc38d58d5bba524680682f281bd47",
    "15 compare": "c3a7181eeb16ddf6442ee3ee3daa463d1dec903bb467c105c874011460f14e28",
    "16 gather": "130c65f8320f93bb9ba221cb8e82e65ace5a48db6a65ae8f1fde194ebab34072",
    "17 label": "25cb1889dfb987bab6eb353b543038d418846434b4e72679ece1f4ed02b17fdc",
    "18 collect": "017201eee70a90d0490dd6d6e0ab7873ff9b67f2064f039916550c372ee70c88",
}


def test_the_keys_of_the_built_in_steps_and_of_a_plain_step_stay_as_they_are(lab):
    lab.write("texts/a.txt", "river")
    lab.code("""
        from arno import Refused, tasks
        from arno.tasks import annotation, language
        from arno.tasks.collection import compaction, cutting, passage_vectors, extraction, updating

        @step
        def plain(ctx, texts, word="river", options={"n": [1, 2.5]}):
            return ctx.path(texts / "a.txt").read_text().count(word)

        @flow
        def main():
            steps = [plain, tasks.ingest, tasks.embed, tasks.finetune, tasks.evaluate, tasks.publish]
            steps += [extraction.extract, cutting.cut, passage_vectors.embed, updating.update, compaction.compact]
            steps += [language.prepare, language.train, language.merge, language.answer, language.compare]
            steps += [annotation.gather, annotation.label, annotation.collect]
            for number, each in enumerate(steps):
                required = [p for p in each.signature.parameters.values() if p.default is p.empty]
                nowhere = each.with_options(needs=Needs(gpus=999), name=f"{number} {each.name}")
                try:
                    nowhere(*[source("texts")] * len(required))
                except Refused:  # it has its key by then
                    pass
    """)
    assert {step["name"]: step["key"] for step in lab.run().steps} == PINNED
