// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --canonicalize --sw-tile --sw-vectorize | filecheck %s
// RUN: stepwell-opt %s --sw-to-linalg --sw-fuse --sw-bufferize --canonicalize | stepwell-opt --sw-vectorize | filecheck %s

// canonicalize gives a buffer a static type, which sw-normalize takes back.
// CHECK: memref.alloc(%{{.*}}) : memref<?xf32>
// CHECK: arith.subf {{.*}} : vector<
func.func @centre(%x: tensor<64x100xf32>) -> tensor<64x100xf32> {
  %s = "sw.reduce"(%x) {axes = [1], kind = "add"} : (tensor<64x100xf32>) -> tensor<64xf32>
  %b = "sw.broadcast"(%s) {axes = [0]} : (tensor<64xf32>) -> tensor<64x100xf32>
  %r = "sw.sub"(%x, %b) : (tensor<64x100xf32>, tensor<64x100xf32>) -> tensor<64x100xf32>
  return %r : tensor<64x100xf32>
}
