// The layers of a .prototxt that take part in inference, with the differences between Caffe's generations removed.
#pragma once

#include "import/input_shapes.h"
#include "import/layers/fields.h"
#include "import/layers/message.h"

namespace temper::caffe {

struct LayerDef {
  std::string name;
  std::string type;  ///< As it is written: `InnerProduct`, or in the old syntax `INNER_PRODUCT`.
  Words bottoms;
  Words tops;
  Fields fields;
  Words blob_names;
  std::vector<Message> blobs;
};

struct InputDef {
  DeclaredInput declared;
  Fields fields;  ///< What its data layer does to it.
};

struct NetDef {
  std::string name;
  Fields fields;                 ///< Those of the network itself that Temper does not know.
  std::vector<InputDef> inputs;  ///< From wherever they are declared. Layers that only give inputs are left out.
  std::vector<LayerDef> layers;
};

NetDef read_prototxt(std::string_view bytes, const ImportOptions& options);

/// In lower case and without underscores, so that the old and the new name of a type are the same.
std::string plain_type(std::string_view type);

}  // namespace temper::caffe
