import numpy as np

from gpulab.exercises import ArrayExercise, Budget, ValueExercise, values

EXERCISES = {
    "clamp": ArrayExercise(
        call="f(x, out)",
        sizes="n",
        shapes=[(1,), (33,), (1000,)],
        inputs=lambda rng, n: [values(rng, n)],
        reference=lambda x: np.clip(x, -1, 1),
        budgets=[Budget("global_load_bytes", "Read each element once.", at_most=4000)],
        hints=["Use min and max."],
    ),
    "histogram": ValueExercise("f(n)", lambda rng: [(1,), (int(rng.integers(2, 9999)),)], lambda n: 4 * n),
}
