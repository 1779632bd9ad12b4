/* Loads the DLL at run time, fails and builds on a thread that then ends, and frees the DLL while an engine's workers
 * live. Its arguments are a model and the engine to save. */
#include <stdio.h>
#include <string.h>
#include <temper/c_api.h>
#include <windows.h>

static HMODULE library;
static char model[4096];
static char saved[4096];
static temper_engine* engine;

#define CALL(name) ((__typeof__(&name))(void*)GetProcAddress(library, #name))

static DWORD WINAPI build(void* unused) {
  if (CALL(temper_engine_load)("absent", "cpu", 2, 0, &engine) != TEMPER_FILE_ERROR) return 1;
  puts(CALL(temper_last_error)());
  temper_options* options;
  return CALL(temper_options_create)(&options) || CALL(temper_options_set)(options, "time_budget", "0") ||
         CALL(temper_engine_build)(model, options, &engine) || CALL(temper_engine_save)(engine, saved) ||
         CALL(temper_engine_load)(saved, "cpu", 4, 0, &engine);
}

int wmain(int count, wchar_t** arguments) {
  WideCharToMultiByte(CP_UTF8, 0, arguments[1], -1, model, sizeof model, NULL, NULL);
  WideCharToMultiByte(CP_UTF8, 0, arguments[2], -1, saved, sizeof saved, NULL, NULL);
  library = LoadLibraryW(L"temper.dll");
  HANDLE thread = CreateThread(NULL, 1 << 20, build, NULL, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  DWORD status = 1;
  WaitForSingleObject(thread, INFINITE);
  GetExitCodeThread(thread, &status);
  if (status != 0 || strlen(CALL(temper_last_error)()) != 0) return 1;

  static float x[256 * 256];
  const int64_t shape[] = {256, 256};
  const temper_tensor input = {.name = "x", .dtype = "f32", .rank = 2, .shape = shape, .data = x};
  const temper_tensor* outputs;
  temper_context* context;
  for (int i = 0; i < 256 * 256; ++i) x[i] = 0.5f;
  if (CALL(temper_context_create)(engine, &context) || CALL(temper_context_run)(context, &input, 1, &outputs)) return 1;
  printf("%g\n", *(const float*)outputs[0].data);
  return !FreeLibrary(library);
}
