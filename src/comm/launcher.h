/* What a launcher, such as mpirun or srun, tells a process through its environment. */
#pragma once

struct launched {
    int rank, n_ranks; /* both 0 without a launcher */
};

struct launched launched_as(void);
