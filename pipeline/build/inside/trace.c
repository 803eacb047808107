/* Record every input of nvcc and of the programs that it starts. LD_PRELOAD loads this library.
 *
 * The notes go to the file that PIPELINE_TRACE names. Each note is one letter, then a path or a
 * variable's name, then a NUL byte. trace.py reads the notes, and uses the same letters.
 *
 * This file does not include glibc's headers for the functions that it replaces, because those
 * headers rename some of the functions.
 */
#define _GNU_SOURCE
#include <asm/stat.h>
#include <dlfcn.h>
#include <errno.h>
#include <linux/fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>

long syscall(long number, ...);
extern char **environ;

enum {
    READ = 'r',
    LOOKED_FOR = 'l',
    PROGRAM = 'x',
    VARIABLE = 'v',
    WRITTEN = 'w',
    UNTRACEABLE = '?', /* The trace may be incomplete, so the object must not be cached. */
};

static char *find_variable(const char *name) {
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return 0;
}

static void note(char kind, const char *text) {
    const char *trace = find_variable("PIPELINE_TRACE");
    if (!trace || !text || !*text) return;
    int earlier_error = errno;
    size_t size = strlen(text) + 2;
    char line[size];
    line[0] = kind;
    memcpy(line + 1, text, size - 1);
    /* Use a single write, so that the notes of parallel compiler passes do not mix. */
    long file = syscall(SYS_openat, AT_FDCWD, trace, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file < 0 || syscall(SYS_write, file, line, size) != (long)size)
        syscall(SYS_unlinkat, AT_FDCWD, trace, 0); /* Nobody may use an incomplete trace. */
    if (file >= 0) syscall(SYS_close, file);
    errno = earlier_error;
}

static void note_at(char kind, int folder, const char *path) {
    /* A path that is relative to an open folder cannot be checked again later. */
    int is_relative_to_folder = folder != AT_FDCWD && path && *path != '/';
    note(is_relative_to_folder ? UNTRACEABLE : kind, path);
}

__attribute__((constructor)) static void note_program(void) {
    char path[4096] = "";
    long length = syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", path, sizeof path - 1);
    if (length > 0)
        note(PROGRAM, path);
    else
        note(UNTRACEABLE, "a program with no name");
}

char *getenv(const char *name) {
    note(VARIABLE, name);
    return find_variable(name);
}

char *secure_getenv(const char *name) { return getenv(name); }

/* After this call, the relative paths in the trace would mean other files. */
int chdir(const char *path) {
    note(UNTRACEABLE, path);
    return syscall(SYS_chdir, path);
}

static int open_file(int folder, const char *path, int flags, int mode) {
    note_at((flags & O_ACCMODE) == O_RDONLY ? READ : WRITTEN, folder, path);
    return syscall(SYS_openat, folder, path, flags, mode);
}

#define OPEN(name, folder, ...)                         \
    int name(__VA_ARGS__, int flags, ...) {             \
        va_list rest;                                   \
        va_start(rest, flags);                          \
        int mode = va_arg(rest, int);                   \
        va_end(rest);                                   \
        return open_file(folder, path, flags, mode);    \
    }
OPEN(open, AT_FDCWD, const char *path)
OPEN(open64, AT_FDCWD, const char *path)
OPEN(__open_2, AT_FDCWD, const char *path)
OPEN(__open64_2, AT_FDCWD, const char *path)
OPEN(openat, folder, int folder, const char *path)
OPEN(openat64, folder, int folder, const char *path)

#define FOPEN(name)                                                          \
    void *name(const char *path, const char *mode) {                         \
        void *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, #name); \
        note(*mode == 'r' && !strchr(mode, '+') ? READ : WRITTEN, path);     \
        return real(path, mode);                                             \
    }
FOPEN(fopen)
FOPEN(fopen64)

/* On x86_64 and aarch64, glibc's struct stat is the same as the kernel's. */
static int stat_file(const char *path, struct stat *status, int flags) {
    note(LOOKED_FOR, path);
    int result = syscall(SYS_newfstatat, AT_FDCWD, path, status, flags);
    /* With -lineinfo, cicc and ptxas write each source's modification time into the cubin.
     * Give them 0, which means "unknown" in DWARF. */
    const char *program = program_invocation_short_name;
    if (result == 0 && (!strcmp(program, "cicc") || !strcmp(program, "ptxas")))
        status->st_mtime = status->st_mtime_nsec = 0;
    return result;
}

#define STAT(name, flags, ...) \
    int name(__VA_ARGS__, struct stat *status) { return stat_file(path, status, flags); }
STAT(stat, 0, const char *path)
STAT(stat64, 0, const char *path)
STAT(lstat, AT_SYMLINK_NOFOLLOW, const char *path)
STAT(lstat64, AT_SYMLINK_NOFOLLOW, const char *path)
STAT(__xstat, 0, int version, const char *path)
STAT(__xstat64, 0, int version, const char *path)
STAT(__lxstat, AT_SYMLINK_NOFOLLOW, int version, const char *path)
STAT(__lxstat64, AT_SYMLINK_NOFOLLOW, int version, const char *path)

int access(const char *path, int mode) {
    note(LOOKED_FOR, path);
    return syscall(SYS_faccessat, AT_FDCWD, path, mode);
}

/* GCC opens a system header by its real path. So only this call shows the path with its links. */
char *realpath(const char *path, char *resolved) {
    char *(*real)(const char *, char *, size_t) = dlsym(RTLD_NEXT, "__realpath_chk");
    note(LOOKED_FOR, path);
    return real(path, resolved, 4096);
}

char *__realpath_chk(const char *path, char *resolved, size_t size) {
    return realpath(path, resolved);
}

char *canonicalize_file_name(const char *path) { return realpath(path, 0); }
