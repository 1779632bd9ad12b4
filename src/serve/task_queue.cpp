#include "serve/task_queue.h"

namespace temper::serve {

TaskQueue::TaskQueue(unsigned thread_count) {
  while (threads_.size() < thread_count) threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

void TaskQueue::add(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  has_task_.notify_one();
}

void TaskQueue::work(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    if (!has_task_.wait(lock, stop, [&] { return !tasks_.empty(); })) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace temper::serve
