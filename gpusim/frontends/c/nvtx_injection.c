// NVTX's headers load the library that NVTX_INJECTION64_PATH names, and let it fill their tables of functions.
#include <stddef.h>

enum { CALLBACKS = 1, CORE = 1, CORE2 = 5, ASCII = 1, WIDE = 2 };
typedef size_t word;
struct Attributes { char others[32]; int kind; word message; };  // nvtxEventAttributes_t
struct Callbacks { size_t size; int (*get_table)(int module, void**** table, unsigned* size); };

// These go to gpulab.
void nvtxInjectedMark(word domain, int kind, word message);
int nvtxInjectedPush(word domain, int kind, word message);
int nvtxInjectedPop(word domain);
word nvtxInjectedStart(word domain, int kind, word message);
void nvtxInjectedEnd(word range);
word nvtxInjectedRegisterString(int kind, word message);

#define FORMS(Result, name, call)                                                                          \
    static Result name##_in(word domain, struct Attributes* a) { return call(domain, a->kind, a->message); } \
    static Result name##_ex(struct Attributes* a) { return name##_in(0, a); }                              \
    static Result name##_a(word text) { return call(0, ASCII, text); }                                     \
    static Result name##_w(word text) { return call(0, WIDE, text); }
FORMS(void, mark, nvtxInjectedMark)
FORMS(int, push, nvtxInjectedPush)
FORMS(word, start, nvtxInjectedStart)

static int pop(void) { return nvtxInjectedPop(0); }
static void end_in(word domain, word range) { nvtxInjectedEnd(range); }
static word name_a(word text) { return nvtxInjectedRegisterString(ASCII, text); }
static word name_w(word text) { return nvtxInjectedRegisterString(WIDE, text); }
static word register_a(word domain, word text) { return name_a(text); }
static word register_w(word domain, word text) { return name_w(text); }

// By NvtxCallbackIdCore and NvtxCallbackIdCore2. The others stay as they are, and do nothing.
static void* core[] = {[1] = mark_ex, mark_a, mark_w, start_ex, start_a, start_w, nvtxInjectedEnd, push_ex, push_a, push_w, pop};
static void* core2[] = {[1] = mark_in, start_in, end_in, push_in, nvtxInjectedPop, [10] = register_a, register_w, name_a, name_w};

static void fill(struct Callbacks* callbacks, int module, void** functions, size_t count)
{
    void*** table;
    unsigned size;
    if (!callbacks->get_table(module, &table, &size)) return;
    for (size_t i = 0; i < count && i < size; ++i)
        if (functions[i]) *table[i] = functions[i];
}

int InitializeInjectionNvtx2(struct Callbacks* (*get_export_table)(unsigned))
{
    fill(get_export_table(CALLBACKS), CORE, core, sizeof core / sizeof *core);
    fill(get_export_table(CALLBACKS), CORE2, core2, sizeof core2 / sizeof *core2);
    return 1;
}
