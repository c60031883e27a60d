// Passes a program's CUDA calls and its crashes to gpulab, which answers, or first has some functions called here.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

typedef uintptr_t word;
typedef word (*Function)(word, word, word, word, word, word);

static int channel = -1;
static pid_t owner;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static word last_return;

static word nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// For each function that is under way: where it will go on, and where the stack stood at its call to the next.
struct Frames { word count, addresses[FRAMES], stack[FRAMES]; };

static _Unwind_Reason_Code note_frame(struct _Unwind_Context* context, void* into)
{
    struct Frames* frames = into;
    frames->addresses[frames->count] = _Unwind_GetIP(context);
    frames->stack[frames->count] = _Unwind_GetCFA(context);
    return ++frames->count < FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

// A message takes far longer than these calls, which come with every launch, so they are answered here if they can be.
struct Size { unsigned x, y, z; };
struct Configuration { struct Size grid, block; size_t shared; void* stream; };
enum { NESTING = 16 };  // of launches among the arguments of others
static __thread struct { struct Configuration given; struct Frames frames; } launches[NESTING];
static __thread unsigned pushed;
static __thread int is_launching, may_have_failed;

static int is_answered_here(const char* name, const void* arguments)
{
    if (!strcmp(name, "__cudaPushCallConfiguration")) {  // which stands on the line of the launch, as the stub does not
        launches[pushed % NESTING].given = *(const struct Configuration*)arguments;
        launches[pushed % NESTING].frames = (struct Frames){0};
        _Unwind_Backtrace(note_frame, &launches[pushed++ % NESTING].frames);
        return 1;
    }
    if (!strcmp(name, "__cudaPopCallConfiguration") && pushed) {
        const struct { struct Size *grid, *block; size_t* shared; void** stream; }* out = arguments;
        struct Configuration given = launches[--pushed % NESTING].given;
        *out->grid = given.grid, *out->block = given.block, *out->shared = given.shared, *out->stream = given.stream;
        return is_launching = 1;
    }
    return !may_have_failed && (!strcmp(name, "cudaGetLastError") || !strcmp(name, "cudaPeekAtLastError"));
}

// To sleep and be woken takes longer than most calls do, so a thread first looks out for its answer for a while.
enum { WAKEFUL_NANOSECONDS = 2000000 };

static void look_out_for_an_order(void)
{
    struct pollfd watched = {channel, POLLIN};
    for (word end = nanoseconds() + WAKEFUL_NANOSECONDS; !poll(&watched, 1, 0) && nanoseconds() < end;) sched_yield();
}

__attribute__((noinline)) word gpulab_call(const char* name, const void* arguments, size_t size)
{
    if (getpid() != owner) {
        if (!strcmp(name, "signal") || !strcmp(name, "__cudaUnregisterFatBinary")) return 0;
        fprintf(stderr, "gpulab: %s was called in a forked process, and only the first process has a card.\n", name);
        _exit(1);
    }
    if (is_answered_here(name, arguments)) return 0;
    struct { char name[64]; word thread, host_nanoseconds; struct Frames frames; } call = {.thread = pthread_self()};
    struct { Function function; word words[6]; } order;
    int kept_errno = errno;
    strncpy(call.name, name, sizeof call.name - 1);
    pthread_mutex_lock(&lock);
    call.host_nanoseconds = nanoseconds() - last_return;
    if (is_launching && strstr(name, "cudaLaunchKernel")) call.frames = launches[pushed % NESTING].frames, is_launching = 0;
    else _Unwind_Backtrace(note_frame, &call.frames);
    struct iovec parts[] = {{&call, sizeof call}, {(void*)arguments, size}};
    while (writev(channel, parts, 2) < 0 && errno == EINTR) {}
    for (;;) {
        look_out_for_an_order();
        ssize_t received = recv(channel, &order, sizeof order, 0);
        if (received < 0 && errno == EINTR) continue;
        if (received != sizeof order) _exit(1);
        if (!order.function) break;
        word* w = order.words;
        word result = order.function(w[0], w[1], w[2], w[3], w[4], w[5]);
        while (send(channel, &result, sizeof result, 0) < 0 && errno == EINTR) {}
    }
    last_return = nanoseconds();
    pthread_mutex_unlock(&lock);
    may_have_failed = strcmp(name, "cudaGetLastError") && (may_have_failed || order.words[0]);
    errno = kept_errno;
    return order.words[0];
}

// The sizes of recent blocks of the host, by which a copy that overruns one is found. A collision forgets a block.
static volatile struct Block { void* start; size_t size; } blocks[BLOCKS];
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void*, size_t), __libc_free(void*);

static void* noted(void* start, size_t size)
{
    volatile struct Block* block = &blocks[(word)start / 16 % BLOCKS];
    block->start = NULL, block->size = size;
    return block->start = start, start;
}

static void* forgotten(void* start)
{
    if ((word)start >= HEAP_START || ((word)start >= MAPPED_START && (word)start < MAPPED_END)) {
        if (gpulab_call("free", &start, sizeof start)) return NULL;
    }
    volatile struct Block* block = &blocks[(word)start / 16 % BLOCKS];
    if (block->start == start) block->start = NULL;
    return start;
}

void* malloc(size_t size) { return noted(__libc_malloc(size), size); }
void* calloc(size_t count, size_t size) { return noted(__libc_calloc(count, size), count * size); }
void* realloc(void* start, size_t size) { return noted(__libc_realloc(forgotten(start), size), size); }
void free(void* start) { __libc_free(forgotten(start)); }

// gpulab may open a protected page for one instruction. Only x86 lets a program step itself, or says if it was writing.
enum { DIE, TRY_AGAIN, TRY_ONE_INSTRUCTION, TRAP_FLAG = 0x100, WRITE_FAULT = 2 };

static void on_signal(int number, siginfo_t* about, void* context)
{
    mcontext_t* registers = &((ucontext_t*)context)->uc_mcontext;
    word details[] = {number, (word)about->si_addr, (word)registers, 0};
#ifdef __x86_64__
    if (number == SIGTRAP && registers->gregs[REG_EFL] & TRAP_FLAG) {
        registers->gregs[REG_EFL] &= ~TRAP_FLAG;
        gpulab_call("stepped", NULL, 0);
        return;
    }
    details[3] = registers->gregs[REG_ERR] & WRITE_FAULT;
#endif
    word answer = gpulab_call("signal", details, sizeof details);
#ifdef __x86_64__
    if (answer == TRY_ONE_INSTRUCTION) registers->gregs[REG_EFL] |= TRAP_FLAG;
#endif
    if (answer == DIE) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

static void print(const char* text, size_t size) { fwrite(text, 1, size, stdout); }

// Lends gpulab a thread on which to call a stream's host functions, in case the program waits for one by a flag or a lock.
static void* watchdog(void* nothing)
{
    do usleep(1000);
    while (gpulab_call("watchdog", NULL, 0));
    return NULL;
}

static void start_watchdog(void)
{
    pthread_t thread;
    if (!pthread_create(&thread, NULL, watchdog, NULL)) pthread_detach(thread);
}

__attribute__((constructor)) static void start(void)
{
    static char spare_stack[1 << 16];  // for when the usual one has overflowed
    owner = getpid();
    channel = atoi(getenv("GPULAB_CHANNEL"));
    fcntl(channel, F_SETFD, FD_CLOEXEC);
    setenv("LD_PRELOAD", getenv("GPULAB_USUAL_PRELOAD"), 1);  // for the programs that this one starts
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    int numbers[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGXCPU, SIGTRAP};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; ++i) sigaction(numbers[i], &action, NULL);
    void* helpers[] = {mmap, munmap, mprotect, __libc_malloc, __libc_free, fflush, print, start_watchdog, (void*)blocks};
    gpulab_call("start", helpers, sizeof helpers);
}
