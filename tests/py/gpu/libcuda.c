/* Stands in for NVIDIA's driver. cuda-bindings asks it for each function by name, and it asks mock_driver.py. */
void *(*resolve)(const char *);

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *status) {
    *function = resolve(name);
    return 0;
}

/* In place of functions that must run no Python. */
int succeed(void) { return 0; }

int allocate(unsigned long long *address) {
    *address = 1 << 20;
    return 0;
}
