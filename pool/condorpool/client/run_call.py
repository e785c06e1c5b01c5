"""The program of an `Executor`'s job: `python run_call.py CALL RESULT`.

It travels with the job, and needs only cloudpickle. CALL holds a header and then the call; RESULT
gets a traceback, empty on success, and then the value or the exception. Each first part is plain
data, which stays readable where the second is not.
"""

import pickle
import sys
import traceback

import cloudpickle


def main(call_path: str, result_path: str) -> None:
    try:
        report, outcome = "", cloudpickle.dumps(_call(call_path))
    except BaseException as error:
        report, outcome = traceback.format_exc(), _pickled(error)
    with open(result_path, "wb") as file:
        pickle.dump(report, file)
        file.write(outcome)


def _call(path: str) -> object:
    with open(path, "rb") as file:
        version, import_path = pickle.load(file)
        if version != sys.version_info[:2]:
            raise RuntimeError(
                "a function from Python {}.{} cannot run on this worker's Python {}.{}".format(
                    *version, *sys.version_info[:2]
                )
            )
        sys.path[1:1] = import_path
        function, args, kwargs = pickle.load(file)
    return function(*args, **kwargs)


def _pickled(error: BaseException) -> bytes:
    try:
        return bytes(cloudpickle.dumps(error))
    except Exception:
        return pickle.dumps(RuntimeError(f"{error!r}, which cannot be pickled"))


if __name__ == "__main__":
    main(*sys.argv[1:])
