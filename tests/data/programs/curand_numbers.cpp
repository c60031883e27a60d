// build: -lcurand
// cuRAND's generators and distributions. Whole numbers are compared bit for bit, and the others to a few digits.
#include <cstdio>
#include <curand.h>
#include <type_traits>

const int COUNT = 6000;
curandGenerator_t generator;
void* device;

template <class T, class... Numbers> void draw(const char* name, curandStatus_t (*generate)(curandGenerator_t, T*, size_t, Numbers...), Numbers... numbers) {
    static T values[COUNT];
    int status = generate(generator, (T*)device, COUNT, numbers...);
    cudaDeviceSynchronize();
    cudaMemcpy(values, device, sizeof values, cudaMemcpyDeviceToHost);
    if constexpr (std::is_integral_v<T>) {
        unsigned long long hash = 0;
        for (T value : values) hash = hash * 1000003 + value;
        printf("  %s: %d %llx\n", name, status, hash);
    } else {
        double mean = 0;
        for (T value : values) mean += value / double(COUNT);
        printf("  %s: %d %.3f %.3f, mean %.3f\n", name, status, values[1], values[COUNT - 1], mean);
    }
}

int main() {
    cudaStream_t stream;
    cudaStreamCreate(&stream), cudaMalloc(&device, COUNT * 8);
    for (int kind : {100, 121, 141, 161, 201, 202, 203, 204}) {
        printf("generator %d: %d\n", kind, curandCreateGenerator(&generator, curandRngType_t(kind)));
        curandSetStream(generator, stream);
        if (kind < 200) curandSetPseudoRandomGeneratorSeed(generator, 1234567890123);
        else curandSetQuasiRandomGeneratorDimensions(generator, 3);
        if (kind != 141) curandSetGeneratorOffset(generator, 77);
        if (kind < 203) draw("bits", curandGenerate);
        else draw("bits", curandGenerateLongLong);
        draw("uniform", curandGenerateUniform), draw("uniform double", curandGenerateUniformDouble);
        draw("normal", curandGenerateNormal, 1.0f, 2.0f), draw("normal double", curandGenerateNormalDouble, 1.0, 2.0);
        draw("log-normal", curandGenerateLogNormal, 0.0f, 0.5f), draw("log-normal double", curandGenerateLogNormalDouble, 0.0, 0.5);
        draw("Poisson", curandGeneratePoisson, 4.5);
        curandDestroyGenerator(generator);
    }
    for (int ordering : {100, 102, 103}) {
        curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_XORWOW);
        printf("ordering %d: %d", ordering, curandSetGeneratorOrdering(generator, curandOrdering_t(ordering)));
        printf(" %d\n", curandGenerateSeeds(generator));
        draw("bits", curandGenerate);
        curandDestroyGenerator(generator);
    }
    unsigned on_host[4], *constants;
    curandCreateGeneratorHost(&generator, CURAND_RNG_PSEUDO_PHILOX4_32_10);
    curandGenerate(generator, on_host, 4), curandDestroyGenerator(generator);
    curandDirectionVectors32_t* vectors;
    curandDirectionVectors64_t* long_vectors;
    unsigned long long* long_constants;
    curandGetDirectionVectors32(&vectors, CURAND_DIRECTION_VECTORS_32_JOEKUO6), curandGetScrambleConstants32(&constants);
    curandGetDirectionVectors64(&long_vectors, CURAND_SCRAMBLED_DIRECTION_VECTORS_64_JOEKUO6), curandGetScrambleConstants64(&long_constants);
    int version;
    curandGetVersion(&version);
    printf("%x %x %x %llx %llx %d\n", on_host[3], vectors[19999][31], constants[19999], long_vectors[19999][63], long_constants[19999], version / 1000);
    cudaFree(device), cudaStreamDestroy(stream);
}
