/* Steady convection and diffusion, u_x = u_xx / Re + 1 with u = 0 at both ends, marched in time across MPI ranks.
 * The scheme is explicit, so it diverges where the step is too long for the Reynolds number. It knows nothing of Arno.
 *
 * Usage: solver RE CFL. It writes residuals.csv and result.json, and keeps its state in state/.
 */
#include <math.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { CELLS = 96, MOST_ITERATIONS = 1500, CHECK_EVERY = 20, SAVE_SECONDS = 10 };
struct state { long iteration; double u[CELLS + 2]; };
static volatile sig_atomic_t told_to_stop;

static void hear_stop(int number) { told_to_stop = number; }

static void save(const struct state *state) {
    FILE *file = fopen("state/u.tmp", "wb");
    if (file && fwrite(state, sizeof *state, 1, file) == 1 && !fclose(file)) rename("state/u.tmp", "state/u");
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 3 || CELLS % ranks) {
        fprintf(stderr, "Usage: solver RE CFL, on a number of ranks that divides %d\n", CELLS);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    signal(SIGTERM, hear_stop);
    double re = atof(argv[1]), dx = 1.0 / (CELLS + 1), dt = atof(argv[2]) * dx, saved_at = MPI_Wtime();
    struct state state = {0};
    FILE *saved = rank ? NULL : fopen("state/u", "rb"), *log = rank ? NULL : fopen("residuals.csv", "w");
    if (saved && fread(&state, sizeof state, 1, saved) == 1) printf("Continuing from iteration %ld\n", state.iteration);
    if (log) fprintf(log, "iteration,residual\n");
    MPI_Bcast(&state, sizeof state, MPI_BYTE, 0, MPI_COMM_WORLD);

    int own = CELLS / ranks, first = 1 + rank * own;
    double *u = state.u, next[CELLS], worst[2] = {1, 0}; /* the residual, and whether any rank must stop */
    while (worst[0] > 1e-6 && worst[0] < 1e6 && !worst[1] && state.iteration < MOST_ITERATIONS) {
        double mine[2] = {0, told_to_stop};
        for (int i = first; i < first + own; i++) {
            double change = 1 - (u[i + 1] - u[i - 1]) / (2 * dx) + (u[i + 1] - 2 * u[i] + u[i - 1]) / (re * dx * dx);
            next[i - first] = u[i] + dt * change;
            mine[0] = isfinite(change) ? fmax(mine[0], fabs(change)) : INFINITY;
        }
        MPI_Allgather(next, own, MPI_DOUBLE, u + 1, own, MPI_DOUBLE, MPI_COMM_WORLD);
        if (++state.iteration % CHECK_EVERY) continue;
        MPI_Allreduce(mine, worst, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        if (rank) continue;
        fprintf(log, "%ld,%g\n", state.iteration, worst[0]);
        fflush(log);
        if (worst[1] || MPI_Wtime() - saved_at > SAVE_SECONDS) save(&state), saved_at = MPI_Wtime();
    }

    int diverged = worst[0] >= 1e6;
    if (!rank && diverged) fprintf(stderr, "Diverged at iteration %ld\n", state.iteration);
    if (!rank && !diverged && !worst[1]) {
        double peak = 0;
        for (int i = 1; i <= CELLS; i++) peak = fmax(peak, u[i]);
        FILE *result = fopen("result.json", "w");
        fprintf(result, "{\"converged\": %s, \"iterations\": %ld, \"peak\": %.6f}\n",
                worst[0] <= 1e-6 ? "true" : "false", state.iteration, peak);
        fclose(result);
    }
    MPI_Finalize();
    return diverged;
}
