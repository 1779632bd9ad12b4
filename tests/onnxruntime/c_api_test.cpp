// The provider under ONNX Runtime's own C and C++ API, without Python.
#include <gmock/gmock.h>
#include <onnxruntime_cxx_api.h>

#include "temper/network.h"

namespace temper {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kProvider = "TemperExecutionProvider";

class Provider : public testing::Test {
 protected:
  Provider() { environment_.RegisterExecutionProviderLibrary(kProvider, PROVIDER_LIBRARY); }
  ~Provider() override { environment_.UnregisterExecutionProviderLibrary(kProvider); }

  /// For y = concat(a, b) * [2, 3], where both inputs are declared as [n, 2].
  Ort::Session open(std::unordered_map<std::string, std::string> options) {
    const float factors[] = {2, 3};
    Network network;
    const std::vector inputs = {network.input("a", DType::kF32, {"n", 2}), network.input("b", DType::kF32, {"n", 2})};
    const std::string rows = network.add("Concat", inputs, {{"axis", 0}});
    network.mark_output(
        network.add("Mul", {rows, network.weight(Tensor::copy_of(DType::kF32, {2}, factors))}, {}, "y"));
    const std::vector<std::byte> model = network.serialize();

    std::vector<Ort::ConstEpDevice> devices = environment_.GetEpDevices();
    std::erase_if(devices, [](const Ort::ConstEpDevice& device) { return device.EpName() != std::string(kProvider); });
    options.insert({{"device", "cpu"}, {"use_engine_cache", "false"}, {"time_budget", "0"}});
    Ort::SessionOptions settings;
    settings.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
    settings.AppendExecutionProvider_V2(environment_, {devices.at(0)}, options);
    return {environment_, model.data(), model.size(), settings};
  }

 private:
  Ort::Env environment_;
};

std::vector<float> run(Ort::Session& session, std::vector<float> a, std::vector<float> b) {
  const auto rows_of = [](std::vector<float>& values) {
    const std::int64_t shape[] = {std::ssize(values) / 2, 2};
    return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault), values.data(),
                                    values.size(), shape, 2);
  };
  const Ort::Value inputs[] = {rows_of(a), rows_of(b)};
  const char* const names[] = {"a", "b", "y"};
  const std::vector<Ort::Value> outputs = session.Run({}, names, inputs, 2, names + 2, 1);
  const float* const y = outputs[0].GetTensorData<float>();
  return {y, y + outputs[0].GetTensorTypeAndShapeInfo().GetElementCount()};
}

TEST_F(Provider, RunsAModelAndBuildsItAgainAfterItsWeightsAreGoneFromTheSession) {
  Ort::Session session = open({});
  EXPECT_THAT(run(session, {1, 2}, {3, 4}), ElementsAre(2, 6, 6, 12));
  EXPECT_THAT(run(session, {1, 2}, {3, 4, 5, 6}), ElementsAre(2, 6, 6, 12, 10, 18));
}

TEST_F(Provider, ReportsAWrongOptionAsAStatus) {
  EXPECT_THAT([&] { open({{"precision", "high"}}); },
              ThrowsMessage<Ort::Exception>(HasSubstr("provider option \"precision\"")));
}

}  // namespace
}  // namespace temper
