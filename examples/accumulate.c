/* Accumulates the gradients of four small batches for each update, at a falling rate, and saves a checkpoint.
 *
 *   accumulate testdata/digits/model.onnx checkpoint
 */

#include <ortrain/c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXAMPLES = 10, PIXELS = 64, STEPS = 30 };

static void check(ortrain_status status) {
    if (status == ORTRAIN_OK) return;
    fprintf(stderr, "%s\n", ortrain_last_error());
    exit(status);
}

/* Noisy images of 8 by 8 pixels, in which the class decides where a bright stroke lies. */
static void draw(float pixels[EXAMPLES][PIXELS], int64_t labels[EXAMPLES]) {
    for (int i = 0; i < EXAMPLES; ++i) {
        labels[i] = rand() % 10;
        for (int pixel = 0; pixel < PIXELS; ++pixel)
            pixels[i][pixel] = pixel / 6 == labels[i] ? 1 : (float)(rand() % 128) / 256;
    }
}

int main(int argc, char** argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: accumulate MODEL CHECKPOINT\n");
        return 2;
    }
    const ortrain_option options[] = {{"loss", "cross-entropy"}, {"weight-decay", "0.1"}};
    ortrain_model* model = NULL;
    ortrain_trainer* trainer = NULL;
    check(ortrain_load_model(argv[1], &model));
    check(ortrain_make_trainer(model, options, 2, &trainer));
    ortrain_free_model(model);

    float pixels[EXAMPLES][PIXELS];
    int64_t labels[EXAMPLES];
    const int64_t shape[] = {EXAMPLES, 1, 8, 8};
    const ortrain_array batch[] = {{"image", shape, 4, ORTRAIN_FLOAT32, pixels, sizeof pixels},
                                   {"labels", shape, 1, ORTRAIN_INT64, labels, sizeof labels}};
    for (int step = 0; step < STEPS; ++step) {
        for (int part = 0; part < 4; ++part) {
            draw(pixels, labels);
            check(ortrain_accumulate(trainer, batch, 2, 1.0 / 4, NULL));
        }
        check(ortrain_set_learning_rate(trainer, 0.005 * (STEPS - step) / STEPS));
        check(ortrain_step(trainer));
    }

    double loss = 0;
    double accuracy = 0;
    draw(pixels, labels);
    check(ortrain_evaluate(trainer, batch, 2, &loss, &accuracy));
    printf("loss %g, accuracy %g\n", loss, accuracy);
    check(ortrain_save_checkpoint(trainer, argv[2]));
    ortrain_free_trainer(trainer);
    return 0;
}
