"""The smallest PDF, Word and PowerPoint files that hold headings, text and pages."""

import io
import zipfile

OFFICE = "http://schemas.openxmlformats.org"
LINK = f"{OFFICE}/officeDocument/2006/relationships"


def pdf(*pages):
    """A page is a list of lines, and one that starts with "# " is set large and bold."""
    fonts = "".join(
        f"/{name}<</Type/Font/Subtype/Type1/BaseFont/{font}/Encoding/WinAnsiEncoding>>"
        for name, font in [("H", "Helvetica-Bold"), ("P", "Helvetica")]
    )
    kids = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for lines in pages:
        stream = "".join(
            f"BT /{'H 20' if line[0] == '#' else 'P 11'} Tf 72 {660 - 40 * row} Td ({line.removeprefix('# ')}) Tj ET\n"
            for row, line in enumerate(lines)
        )
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<<{fonts}>>>>/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream",
        ]
    body, index = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, one in enumerate(objects, 1):
        index += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{one}\nendobj\n"
    trailer = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + index + trailer).encode("cp1252")


def docx(*lines, comment=None):
    """A bar in a line splits it into runs, as Word's spelling checker does.

    A line that starts with "@" is in the table of contents. `comment` is on the last line.
    """
    body = ""
    for line in lines:
        if line.startswith("@"):
            body += f'<w:p><w:hyperlink w:anchor="_Toc1"><w:r><w:t>{line[1:]}</w:t></w:r></w:hyperlink></w:p>'
            continue
        level = len(line) - len(line.lstrip("#"))
        style = f'<w:pPr><w:pStyle w:val="Heading{level}"/></w:pPr>' if level else ""
        runs = line.lstrip("# ").split("|")
        body += f"<w:p>{style}"
        body += "".join(f'<w:r><w:t xml:space="preserve">{run}</w:t></w:r>' for run in runs)
        body += "</w:p>"
    space, parts = f'xmlns:w="{OFFICE}/wordprocessingml/2006/main"', {}
    if comment:
        body = body.removesuffix("</w:p>") + '<w:r><w:commentReference w:id="0"/></w:r></w:p>'
        parts["word/comments.xml"] = (
            f'<w:comments {space}><w:comment w:id="0"><w:p><w:r><w:t>{comment}</w:t></w:r></w:p></w:comment></w:comments>'
        )
    document = f"<w:document {space}><w:body>{body}</w:body></w:document>"
    return _zipped(parts | {"word/document.xml": document})


def pptx(*slides):
    """A slide is its title and its text."""
    spaces = f'xmlns:p="{OFFICE}/presentationml/2006/main" xmlns:a="{OFFICE}/drawingml/2006/main"'
    parts, links = {}, ""
    for number, slide in enumerate(slides, 1):
        shapes = "".join(
            f'<p:sp><p:nvSpPr><p:nvPr><p:ph type="{kind}"/></p:nvPr></p:nvSpPr><p:txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp>'
            for kind, text in zip(("title", "body"), slide, strict=True)
        )
        name = f"slides/slide{number}.xml"
        parts[f"ppt/{name}"] = (
            f"<p:sld {spaces}><p:cSld><p:spTree>{shapes}</p:spTree></p:cSld></p:sld>"
        )
        links += f'<Relationship Id="rId{number}" Type="{LINK}/slide" Target="{name}"/>'
    parts["ppt/_rels/presentation.xml.rels"] = (
        f'<Relationships xmlns="{OFFICE}/package/2006/relationships">{links}</Relationships>'
    )
    return _zipped(parts | {"ppt/presentation.xml": f"<p:presentation {spaces}/>"})


def _zipped(parts):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        for name, text in parts.items():
            archive.writestr(name, text)
    return content.getvalue()
