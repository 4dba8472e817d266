// Federated averaging. Two clients each train a model of their own on half of the classes, and the mean of
// the two learns all ten.
//
//   federated testdata/digits/model.onnx averaged.onnx

#include <ortrain/ortrain.h>

#include <iostream>
#include <random>

namespace {

using namespace ortrain::api;

/// Noisy images of 8 by 8 pixels, in which the class decides where a bright stroke lies.
struct Images {
    Images(int count, int first_class, int classes, std::mt19937& random) {
        std::uniform_real_distribution<float> noise(0, 0.5F);
        for (int i = 0; i < count; ++i) {
            const int label = first_class + i % classes;
            for (int pixel = 0; pixel < 64; ++pixel) pixels.push_back(pixel / 6 == label ? 1 : noise(random));
            labels.push_back(label);
        }
    }

    Batch batch() const {
        const int64_t count = std::ssize(labels);
        return {{"image", {count, 1, 8, 8}, pixels}, {"labels", {count}, labels}};
    }

    std::vector<float> pixels;
    std::vector<int64_t> labels;
};

void average(std::span<Trainer> clients) {
    std::vector<float> own(clients[0].flat_size());
    std::vector<float> mean(own.size());
    for (const Trainer& client : clients) {
        client.read_parameters(own);
        for (size_t i = 0; i < own.size(); ++i) mean[i] += own[i] / static_cast<float>(clients.size());
    }
    for (Trainer& client : clients) client.write_parameters(mean);
}

void federate(const char* source, const char* result) {
    // Both ask for the same provider, so the pool gives them one, with one set of threads.
    const Options options{{"provider", "cpu"}, {"threads", "2"}, {"optimizer", "sgd"}, {"lr", "0.05"}};
    Trainer clients[] = {Trainer(Model::load(source), options), Trainer(Model::load(source), options)};

    std::mt19937 random(0);
    const Images test(200, 0, 10, random);
    for (int round = 1; round <= 30; ++round) {
        for (int client = 0; client < 2; ++client) {
            for (int step = 0; step < 3; ++step)
                clients[client].train(Images(20, 5 * client, 5, random).batch());
        }
        average(clients);
        const Scores scores = clients[0].evaluate(test.batch());
        std::cout << "round " << round << ": loss " << scores.loss << ", accuracy " << *scores.accuracy
                  << '\n';
    }
    clients[0].export_model(result);
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 3) {
        std::cerr << "usage: federated MODEL RESULT\n";
        return 2;
    }
    try {
        federate(argv[1], argv[2]);
    } catch (const Error& error) {
        std::cerr << error.what() << '\n';
        return static_cast<int>(error.fault());
    }
}
