#include "data/text_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/log.h"
#include "base/words.h"
#include "data/byte_stream.h"

namespace yoke {
namespace {

struct OtherFormat {
  std::string_view extensions;
  std::string_view what;
  std::string_view fix;
};

constexpr OtherFormat other_formats[] = {
    {".arrow .feather .orc .avro", "this kind of table", "Convert it to Parquet or JSONL."},
    {".bz2 .xz .lz4 .gz .zst", "this compression", "Decompress it, or compress it once with gzip or zstd."},
    {".zip .tar .tgz .7z", "archives", "Unpack it first."},
    {".xlsx .xls .ods", "workbooks", "Save it as CSV in UTF-8."},
    {".pdf .docx .rtf", "office documents", "Save it as UTF-8 text."},
    {".bin", "a .bin file without its .idx", "A token store needs both files."}};

bool is_one_of(const Path& word, std::string_view words) {
  return !word.empty() && fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos;
}

Path lower_case_name(const Path& path) { return in_lower_case(path.filename().native()); }

Compression compression_of(const Path& path) {
  const Path extension = lower_case_name(path).extension();
  if (is_one_of(extension, ".gz .gzip")) return Compression::gzip;
  return is_one_of(extension, ".zst .zstd") ? Compression::zstd : Compression::none;
}

// ".jsonl" for A.JSONL.GZ
Path inner_extension(const Path& path) {
  const Path name = lower_case_name(path);
  return (compression_of(path) == Compression::none ? name : name.stem()).extension();
}

TextFormat format_of(const Path& extension) {
  if (is_one_of(extension, ".jsonl .ndjson .json")) return TextFormat::jsonl;
  if (is_one_of(extension, ".parquet .parq .pq")) return TextFormat::parquet;
  if (extension == ".csv") return TextFormat::csv;
  return extension == ".tsv" ? TextFormat::tsv : TextFormat::plain;
}

void check_start(const TextFile& text, std::string_view start) {
  if (text.format == TextFormat::parquet) {
    if (start.starts_with("PAR1")) return;
    refuse("{}: it does not begin as Parquet does. Download it again, or decompress it if it is compressed.",
           text.path);
  }
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
    refuse("{}: the file is UTF-16, and yoke reads UTF-8. Convert it: iconv -f UTF-16 -t UTF-8", text.path);
  }
  if (start.starts_with("\x1F\x8B") || start.starts_with("\x28\xB5\x2F\xFD")) {
    refuse("{}: it is compressed, which its name does not say. End the name with {}.", text.path,
           start[0] == '\x1F' ? ".gz" : ".zst");
  }
  if (start.substr(0, 512).find('\0') != std::string_view::npos) {
    refuse(
        "{}: the file holds zero bytes, so it is binary or UTF-16. Leave it out, or save it as UTF-8 text.",
        text.path);
  }
}

std::string_view after(std::string_view text, std::string_view blanks) {
  return text.substr(std::min(text.find_first_not_of(blanks), text.size()));
}

// A .jsonl file is held to its name unless it is plainly an array of objects, since its first line may just
// be a bad one.
bool spans_lines(std::string_view start, const Path& extension) {
  if (start.starts_with('['))
    return extension == ".json" || after(start.substr(1), " \t\r\n").starts_with('{');
  const size_t line_end = start.find('\n');
  if (extension != ".json" || !start.starts_with('{') || line_end == std::string_view::npos) return false;
  const char last = start[start.find_last_not_of(" \t\r\n", line_end)];
  return std::string_view("{[,:").find(last) != std::string_view::npos;
}

std::string first_bytes(const TextFile& text) {
  std::string start;
  open_bytes(text, 0, text.size)->append_to(start, 4096);
  return start;
}

}  // namespace

TextFile describe_text(const Path& path) {
  const Path extension = inner_extension(path);
  for (const OtherFormat& format : other_formats) {
    if (is_one_of(extension, format.extensions)) {
      refuse("{}: yoke does not read {}. {}", path, format.what, format.fix);
    }
  }
  TextFile text{path, format_of(extension), File::open(path).size()};
  std::string bytes = first_bytes(text);
  refuse_if_lfs_pointer(path, bytes, "the data");
  // In a name such as a.parquet.gzip, the codec is that of the pages inside.
  if (text.format != TextFormat::parquet) text.compression = compression_of(path);
  if (text.compression != Compression::none) bytes = first_bytes(text);
  check_start(text, bytes);

  if (bytes.starts_with(utf8_mark)) bytes.erase(0, utf8_mark.size());
  const std::string_view start = after(bytes, " \t\r\n");
  if (text.format == TextFormat::jsonl && spans_lines(start, extension)) text.format = TextFormat::json;
  if (text.format == TextFormat::plain && start.starts_with("{\"")) {
    log_warning("{} is read as one document of plain text. If it is JSONL, put .jsonl in its name.", path);
  }
  return text;
}

bool holds_records(const Path& path) { return format_of(inner_extension(path)) != TextFormat::plain; }

bool is_metadata(const Path& path) {
  const Path name = lower_case_name(path);
  return is_one_of(name,
                   "dataset_info.json dataset_infos.json dataset_dict.json state.json dataset-metadata.json "
                   "croissant.json _success _metadata _common_metadata md5sums sha1sums sha256sums "
                   "md5sums.txt sha256sums.txt checksums.txt") ||
         is_one_of(name.extension(), ".crc .md5 .sha1 .sha256") || name.native().starts_with("_committed_") ||
         name.native().starts_with("_started_");
}

bool is_notice(const Path& path) {
  const Path name = lower_case_name(path);
  return is_one_of(name.stem(), "readme license licence copying notice citation") &&
         (!name.has_extension() || is_one_of(name.extension(), ".md .txt .rst .cff .bib"));
}

bool is_script_or_picture(const Path& path) {
  return is_one_of(lower_case_name(path).extension(), ".py .sh .ipynb .yaml .yml .png .jpg .jpeg .gif .svg");
}

}  // namespace yoke
