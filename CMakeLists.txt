cmake_minimum_required(VERSION 3.20.6)

project(OWTSlicer)

# Whoever publishes the extension sets this to the address under which the repository's files are served.
set(OWT_FILES_URL "file://${CMAKE_CURRENT_SOURCE_DIR}" CACHE STRING "Where the guide, the icon and the pictures are")

set(EXTENSION_HOMEPAGE "${OWT_FILES_URL}/docs/slicer.md")
set(EXTENSION_CATEGORY "Segmentation")
set(EXTENSION_CONTRIBUTORS "The OWT for 3D Slicer project")
set(EXTENSION_DESCRIPTION
  "See, segment and measure abdominal organs in CT and MRI, and find similar ones among your cases. Research use only.")
set(EXTENSION_ICONURL "${OWT_FILES_URL}/OWTSlicer/Resources/Icons/OWTSlicer.png")
set(EXTENSION_SCREENSHOTURLS "${OWT_FILES_URL}/docs/pictures/slicer-segments.png")
set(EXTENSION_DEPENDS "NA")
set(EXTENSION_README_FILE "${CMAKE_CURRENT_SOURCE_DIR}/README.md")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(OWTSlicer)

# The engine goes beside the module, which is on Python's path in the build tree and once installed.
file(GLOB_RECURSE engine_scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} OWTEngine/*.py)
file(GLOB_RECURSE engine_data CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} OWTEngine/*)
list(FILTER engine_data EXCLUDE REGEX "\\.py$|/__pycache__/")
ctkMacroCompilePythonScript(
  TARGET_NAME OWTEngine
  SCRIPTS "${engine_scripts}"
  RESOURCES "${engine_data}"
  DESTINATION_DIR ${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}
  INSTALL_DIR ${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}
  NO_INSTALL_SUBDIR
  )

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
