/* ortrain as a C99 library. docs/embedding.md is its manual, and ortrain.h says what each function does.
 *
 * A function that fails returns a status other than ORTRAIN_OK, and leaves its results unwritten.
 * Text is UTF-8, and ends in a null. */
#ifndef ORTRAIN_C_API_H
#define ORTRAIN_C_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The values are the command line's exit codes. */
typedef int32_t ortrain_status;
enum {
    ORTRAIN_OK = 0,
    ORTRAIN_OVER_LIMIT = 1,
    ORTRAIN_BAD_INPUT = 2,
    ORTRAIN_UNSUPPORTED = 3,
    ORTRAIN_INTERNAL = 70
};

/* The values are ONNX's. */
typedef int32_t ortrain_type;
enum {
    ORTRAIN_FLOAT32 = 1,
    ORTRAIN_UINT8 = 2,
    ORTRAIN_INT8 = 3,
    ORTRAIN_UINT16 = 4,
    ORTRAIN_INT16 = 5,
    ORTRAIN_INT32 = 6,
    ORTRAIN_INT64 = 7,
    ORTRAIN_BOOL = 9,
    ORTRAIN_FLOAT16 = 10,
    ORTRAIN_FLOAT64 = 11,
    ORTRAIN_UINT32 = 12,
    ORTRAIN_UINT64 = 13,
    ORTRAIN_BFLOAT16 = 16
};

typedef int32_t ortrain_level;
enum { ORTRAIN_NOTE = 0, ORTRAIN_WARNING = 1 };

typedef struct ortrain_model ortrain_model;
typedef struct ortrain_trainer ortrain_trainer;

/* A flag of the command line without its dashes: {"lr", "0.01"}. */
typedef struct ortrain_option {
    const char* name;
    const char* value;
} ortrain_option;

/* The caller's elements, dense and row-major. They are read only during the call that takes it. */
typedef struct ortrain_array {
    const char* name;
    const int64_t* shape;
    size_t rank;
    ortrain_type type;
    const void* data;
    size_t bytes;
} ortrain_array;

/* Its pointers last as long as the trainer. The offset, into the flat buffer, and the size count elements. */
typedef struct ortrain_parameter {
    const char* name;
    const int64_t* shape;
    size_t rank;
    size_t offset;
    size_t size;
} ortrain_parameter;

typedef int32_t ortrain_role;
enum { ORTRAIN_TRAINED = 0, ORTRAIN_FROZEN = 1, ORTRAIN_STATISTIC = 2 };

/* Likewise. */
typedef struct ortrain_weight {
    const char* name;
    const int64_t* shape;
    size_t rank;
    size_t size;
    ortrain_role role;
} ortrain_weight;

const char* ortrain_version(void);

/* Why this thread's latest failure came about. It lasts until the thread's next one. */
const char* ortrain_last_error(void);

/* With a null listener, warnings go to stderr and notes nowhere. */
typedef void (*ortrain_listener)(ortrain_level level, const char* sentence, void* context);
ortrain_status ortrain_set_listener(ortrain_listener listener, void* context);

/* Models. Freeing null does nothing, and a trainer outlives its model. */
ortrain_status ortrain_load_model(const char* path, ortrain_model** model);
ortrain_status ortrain_model_from_bytes(const void* bytes, size_t size, ortrain_model** model);
void ortrain_free_model(ortrain_model* model);

ortrain_status ortrain_build_grad(const ortrain_model* model, const char* path, const ortrain_option* options,
                                  size_t count);

/* Hears each event of a run, as JSON. To return 0 interrupts the run. */
typedef int (*ortrain_progress)(const char* event, void* context);

/* The commands. Each result lasts until this thread's next call of the same function. `progress` may be null.
 */
ortrain_status ortrain_inspect(const ortrain_model* model, const ortrain_option* options, size_t count,
                               const char** json);
ortrain_status ortrain_plan(const ortrain_model* model, const ortrain_option* options, size_t count,
                            const char** json);
ortrain_status ortrain_run(const ortrain_model* model, const ortrain_option* options, size_t count,
                           ortrain_progress progress, void* context, const char** json);
ortrain_status ortrain_evaluate_model(const ortrain_model* model, const ortrain_option* options, size_t count,
                                      const char** json);
ortrain_status ortrain_predict_with_model(const ortrain_model* model, const ortrain_option* options,
                                          size_t count, const char** csv);
ortrain_status ortrain_generate(const ortrain_model* model, const ortrain_option* options, size_t count,
                                const char** text);

/* Trainers. */
ortrain_status ortrain_make_trainer(const ortrain_model* model, const ortrain_option* options, size_t count,
                                    ortrain_trainer** trainer);
void ortrain_free_trainer(ortrain_trainer* trainer);

/* `loss` and `accuracy` may be null. The accuracy is NaN where no head classifies. */
ortrain_status ortrain_train(ortrain_trainer* trainer, const ortrain_array* batch, size_t count,
                             double* loss);
ortrain_status ortrain_accumulate(ortrain_trainer* trainer, const ortrain_array* batch, size_t count,
                                  double scale, double* loss);
ortrain_status ortrain_step(ortrain_trainer* trainer);
ortrain_status ortrain_zero_gradients(ortrain_trainer* trainer);
ortrain_status ortrain_evaluate(ortrain_trainer* trainer, const ortrain_array* batch, size_t count,
                                double* loss, double* accuracy);

/* The loss, or a score as --keep-best names it. One that the task does not give is NaN. */
ortrain_status ortrain_score(ortrain_trainer* trainer, const ortrain_array* batch, size_t count,
                             const char* name, double* score);

/* The answers are float32, and last until this thread's next call of it. */
ortrain_status ortrain_predict(ortrain_trainer* trainer, const ortrain_array* batch, size_t count,
                               const ortrain_array** answers, size_t* answer_count);

ortrain_status ortrain_get_learning_rate(const ortrain_trainer* trainer, double* rate);
ortrain_status ortrain_set_learning_rate(ortrain_trainer* trainer, double rate);
ortrain_status ortrain_get_steps(const ortrain_trainer* trainer, int64_t* steps);

ortrain_status ortrain_get_parameter_count(const ortrain_trainer* trainer, size_t* count);
ortrain_status ortrain_get_parameter(const ortrain_trainer* trainer, size_t index,
                                     ortrain_parameter* parameter);
ortrain_status ortrain_get_flat_size(const ortrain_trainer* trainer, size_t* size);
ortrain_status ortrain_get_weight_count(const ortrain_trainer* trainer, size_t* count);
ortrain_status ortrain_get_weight(const ortrain_trainer* trainer, size_t index, ortrain_weight* weight);

/* Each copies the named parameter or, with a null name, the flat buffer. `size` counts floats, and is exact.
 */
ortrain_status ortrain_read_parameters(const ortrain_trainer* trainer, float* to, size_t size,
                                       const char* name);
ortrain_status ortrain_write_parameters(ortrain_trainer* trainer, const float* from, size_t size,
                                        const char* name);
ortrain_status ortrain_read_gradients(const ortrain_trainer* trainer, float* to, size_t size,
                                      const char* name);
ortrain_status ortrain_write_gradients(ortrain_trainer* trainer, const float* from, size_t size,
                                       const char* name);

ortrain_status ortrain_save_checkpoint(const ortrain_trainer* trainer, const char* path);
ortrain_status ortrain_load_checkpoint(ortrain_trainer* trainer, const char* path);
ortrain_status ortrain_export_model(const ortrain_trainer* trainer, const char* path);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
