"""A trial's main module, as far as libraries that run the main module again in a new process know.

Lightning runs it as a program, for each further rank. `multiprocessing` imports it as `__mp_main__`, and
then looks in it for the script's functions and classes.
"""


def __getattr__(name: str) -> object:
    import sys

    if not name.startswith("__") and __name__ == "__mp_main__":
        from tune.worker.ranks import load_script_definitions

        load_script_definitions()
        if name in vars(sys.modules["__main__"]):
            return vars(sys.modules["__main__"])[name]
    raise AttributeError(f"The trial's process has no {name!r} from the script.")


if __name__ == "__main__":
    __import__("tune.worker.ranks").worker.ranks.join_trial()
