// Writing the response to an inference request.
#pragma once

#include "serve/http_messages.h"
#include "serve/requests.h"

namespace temper::serve {

HttpResponse infer_response(std::string_view model, const InferRequest& request, const TensorMap& outputs);

}  // namespace temper::serve
