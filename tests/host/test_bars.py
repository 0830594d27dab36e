from support import scripts


def test_a_bar_leaves_the_start_method_to_the_program():
    program = """
        import multiprocessing
        from lionet._host.bars import progress_bar
        with progress_bar(2, "step") as bar:
            bar.update()
            bar.write("a line")
        print(multiprocessing.get_start_method(allow_none=True))
    """
    assert scripts.run(program) == "a line\nNone"
