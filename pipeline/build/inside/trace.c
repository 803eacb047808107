/* Record every input of nvcc and of the programs that it starts. LD_PRELOAD loads this library.
 *
 * The notes go to the file that PIPELINE_TRACE names. Each note is one letter, then a path or a
 * variable's name, then a NUL byte. trace.py reads the notes, and uses the same letters.
 *
 * If PIPELINE_PASSES names a folder, and the preprocessor has opened Python.h, each later pass
 * is handed to the script `run-pass` in that folder. See passes.py.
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

enum { PATH_SIZE = 4096 };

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

static int ends_with(const char *text, const char *end) {
    size_t length = strlen(text);
    return length >= strlen(end) && !strcmp(text + length - strlen(end), end);
}

/* Write the path of a file in the PIPELINE_PASSES folder. Return 0 if there is no such folder. */
static int find_in_passes_folder(const char *name, char path[PATH_SIZE]) {
    const char *folder = find_variable("PIPELINE_PASSES");
    if (!folder || strlen(folder) + strlen(name) >= PATH_SIZE) return 0;
    strcat(strcpy(path, folder), name);
    return 1;
}

static void mark_that_python_is_read(void) {
    char marker[PATH_SIZE];
    if (!find_in_passes_folder("/reads-python", marker)) return;
    long file = syscall(SYS_openat, AT_FDCWD, marker, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0) syscall(SYS_close, file);
}

static int is_pass(int count, char **arguments) {
    const char *name = program_invocation_short_name;
    if (!strcmp(name, "cudafe++") || !strcmp(name, "cicc") || !strcmp(name, "ptxas")) return 1;
    /* The host compiler can have any name. It is the program that compiles cudafe++'s output. */
    for (int index = 1; index < count; index++)
        if (ends_with(arguments[index], ".cudafe1.cpp")) return 1;
    return 0;
}

/* Become `run-pass PROGRAM ARGUMENT...`. If that is not wanted, or fails, the pass just runs. */
static void hand_over_pass(char *program, int count, char **arguments) {
    char marker[PATH_SIZE], script[PATH_SIZE];
    if (!find_in_passes_folder("/reads-python", marker)) return;
    if (!find_in_passes_folder("/run-pass", script)) return;
    if (!is_pass(count, arguments) || syscall(SYS_faccessat, AT_FDCWD, marker, 0)) return;

    char *command[count + 3];
    command[0] = script;
    command[1] = program;
    memcpy(command + 2, arguments, (count + 1) * sizeof *arguments);

    /* The script is not traced, and nothing that it starts is handed over again. */
    int total = 0, kept = 0;
    while (environ[total]) total++;
    char *variables[total + 1];
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "PIPELINE_TRACE=", 15) && strncmp(*entry, "PIPELINE_PASSES=", 16))
            variables[kept++] = *entry;
    variables[kept] = 0;
    syscall(SYS_execve, script, command, variables);
}

/* glibc gives a constructor the arguments of main. */
__attribute__((constructor)) static void start_program(int count, char **arguments) {
    char path[PATH_SIZE] = "";
    long length = syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", path, sizeof path - 1);
    if (length <= 0) {
        note(UNTRACEABLE, "a program with no name");
        return;
    }
    note(PROGRAM, path);
    hand_over_pass(path, count, arguments);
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
    int file = syscall(SYS_openat, folder, path, flags, mode);
    if (file >= 0 && ends_with(path, "/Python.h")) mark_that_python_is_read();
    return file;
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
    return real(path, resolved, PATH_SIZE);
}

char *__realpath_chk(const char *path, char *resolved, size_t size) {
    return realpath(path, resolved);
}

char *canonicalize_file_name(const char *path) { return realpath(path, 0); }
