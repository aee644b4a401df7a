#include "formats/http.h"

#include <curl/curl.h>

#include <array>
#include <cstdlib>
#include <exception>
#include <memory>
#include <optional>

#include "base/error.h"
#include "base/host.h"
#include "base/words.h"

namespace yoke {
namespace {

constexpr long max_redirects = 10;

using Receiver = FunctionRef<void(int64_t, std::string_view)>;

// "https://host:port"
std::string_view origin_of(std::string_view url) { return url.substr(0, url.find('/', url.find("://") + 3)); }

// One request and its answer.
class Exchange {
 public:
  explicit Exchange(const HttpRequest& request) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    curl_.reset(curl_easy_init());
    YOKE_CHECK(started == CURLE_OK && curl_ != nullptr);
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "yoke");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_ERRORBUFFER, error_.data());
    set(CURLOPT_CONNECTTIMEOUT, long{request.timeout_seconds});
    set(CURLOPT_LOW_SPEED_TIME, long{request.timeout_seconds});
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    if (!request.token.empty()) {
      // libcurl withholds this when it follows a redirect to another origin.
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
    }
    // The last one that is set wins.
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      if (const std::string file = environment(name); !file.empty()) set(CURLOPT_CAINFO, file.c_str());
    }
    if (const std::string dir = environment("SSL_CERT_DIR"); !dir.empty()) set(CURLOPT_CAPATH, dir.c_str());
  }

  HttpResponse head() {
    set(CURLOPT_NOBODY, 1L);
    return perform();
  }

  HttpResponse get(int64_t first, Receiver receive) {
    receive_ = receive;
    if (first > 0) set(CURLOPT_RANGE, fmt::format("{}-", first).c_str());
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, max_redirects);
    set(CURLOPT_BUFFERSIZE, 512L << 10);
    set(CURLOPT_WRITEFUNCTION, &Exchange::on_body);
    set(CURLOPT_WRITEDATA, this);
    return perform();
  }

  // Where the answer points to; empty if it is no redirect.
  std::string redirect() const {
    const char* url = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
    return url == nullptr ? "" : url;
  }

 private:
  template <class T>
  void set(CURLoption option, T value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  int status() const {
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  // The answer so far; after redirects, the last one.
  HttpResponse answer() const {
    HttpResponse response{.status = status()};
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(curl_.get(), CURLH_HEADER, -1, header)) != nullptr;) {
      // libcurl 7.88 gives a carriage return for an empty value.
      const std::string_view value = header->value;
      response.headers[in_lower_case(header->name)] = value.substr(0, value.find('\r'));
    }
    return response;
  }

  HttpResponse perform() {
    const CURLcode result = curl_easy_perform(curl_.get());
    if (thrown_) std::rethrow_exception(thrown_);
    HttpResponse response = answer();
    if (result != CURLE_OK) response.error = error_[0] != 0 ? error_.data() : curl_easy_strerror(result);
    return response;
  }

  static size_t on_body(char* data, size_t /*one*/, size_t size, Exchange* self) {
    // An exception must not pass through libcurl's frames.
    try {
      self->take({data, size});
      return size;
    } catch (...) {
      self->thrown_ = std::current_exception();
      return 0;
    }
  }

  void take(std::string_view bytes) {
    if (status() != 200 && status() != 206) return;
    if (!offset_) {
      const std::string range = answer().header("content-range");  // "bytes 100-999/1000"
      const bool partial = status() == 206 && range.starts_with("bytes ");
      offset_ = partial ? std::strtoll(range.c_str() + 6, nullptr, 10) : 0;
    }
    (*receive_)(*offset_, bytes);
    *offset_ += std::ssize(bytes);
  }

  std::array<char, CURL_ERROR_SIZE> error_{};
  std::optional<Receiver> receive_;
  std::optional<int64_t> offset_;
  std::exception_ptr thrown_;
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{nullptr, curl_easy_cleanup};
};

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string HttpResponse::describe() const {
  return error.empty() ? fmt::format("HTTP status {}", status) : error;
}

HttpResponse http_head(const HttpRequest& request, FunctionRef<bool(const HttpResponse&)> is_final) {
  HttpRequest hop = request;
  for (int redirects = 0;; ++redirects) {
    Exchange exchange(hop);
    HttpResponse response = exchange.head();
    hop.url = exchange.redirect();
    if (hop.url.empty() || is_final(response) || redirects == max_redirects) return response;
    if (origin_of(hop.url) != origin_of(request.url)) hop.token.clear();
  }
}

HttpResponse http_get(const HttpRequest& request, int64_t first, Receiver receive) {
  return Exchange(request).get(first, receive);
}

std::string url_escape(std::string_view text) {
  if (text.empty()) return "";
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  YOKE_CHECK(escaped != nullptr);
  return escaped.get();
}

}  // namespace yoke
